# The portable GPU back end. A module for an API is this and a driver.
file(GLOB compute_sources CONFIGURE_DEPENDS src/backend/compute/*.c)
add_library(puna_compute STATIC EXCLUDE_FROM_ALL ${compute_sources})
target_link_libraries(puna_compute PUBLIC puna_internal)

if(WIN32) # where the library loads no modules
  return()
endif()

function(puna_add_compute_module api)
  add_library(puna-${api} MODULE ${ARGN})
  target_link_libraries(puna-${api} PRIVATE puna_compute)
  if(NOT APPLE)
    target_link_options(puna-${api} PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
  endif()
  add_dependencies(puna puna-${api})
  install(TARGETS puna-${api} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/vulkan.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/opencl.cmake)
