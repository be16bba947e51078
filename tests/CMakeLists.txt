# Each FOLDER/test_NAME.c is a cmocka program, FOLDER_NAME. Each tools/NAME.c is a program that pytest drives.
# Both may use the helpers in support/.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
if(WIN32)
  add_subdirectory(windows)
  return()
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC puna_internal PkgConfig::CMOCKA)
target_link_options(test_support PUBLIC "LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,-u,__wrap_malloc")

file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
list(FILTER test_sources EXCLUDE REGEX "^windows/")
foreach(api vulkan opencl)
  if(NOT TARGET puna-${api})
    list(REMOVE_ITEM test_sources backend/test_${api}.c)
  endif()
endforeach()
foreach(source ${test_sources})
  string(REGEX REPLACE "/test_(.*)\\.c$" "_\\1" name ${source})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

file(GLOB tool_sources CONFIGURE_DEPENDS tools/*.c)
foreach(source ${tool_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE puna_internal)
endforeach()

# Parts of the program that are tested on their own.
target_link_libraries(backend_check PRIVATE puna_check)
target_link_libraries(server_admission PRIVATE puna_server)
target_link_libraries(accepted PRIVATE puna_check)
target_link_libraries(hub_driver PRIVATE puna_hub test_support)

if(TARGET puna-vulkan)
  target_link_libraries(backend_vulkan PRIVATE $<TARGET_OBJECTS:puna-vulkan> puna_shaders puna_compute)
  add_dependencies(backend_vulkan puna-vulkan)
  set_tests_properties(backend_vulkan PROPERTIES SKIP_RETURN_CODE 77)
endif()

if(TARGET puna-opencl)
  target_link_libraries(backend_opencl PRIVATE $<TARGET_OBJECTS:puna-opencl> puna_kernel_files puna_compute)
  add_dependencies(backend_opencl puna-opencl)
  set_tests_properties(backend_opencl PROPERTIES SKIP_RETURN_CODE 77)
endif()

if(TARGET puna-cuda)
  add_executable(backend_cuda_formats backend/test_cuda_formats.cu)
  set_target_properties(backend_cuda_formats PROPERTIES CUDA_STANDARD 17)
  target_link_libraries(backend_cuda_formats PRIVATE puna_internal PkgConfig::CMOCKA)
  add_test(NAME backend_cuda_formats COMMAND backend_cuda_formats)
endif()

# Built with the tests, so that they keep compiling. The example sees only what an installed library offers.
add_executable(example_chat ${PROJECT_SOURCE_DIR}/examples/chat.c)
target_link_libraries(example_chat PRIVATE puna_shared)
add_executable(engine_time ${PROJECT_SOURCE_DIR}/bench/engine_time.c)
target_link_libraries(engine_time PRIVATE puna_internal)
add_executable(read_bandwidth ${PROJECT_SOURCE_DIR}/bench/read_bandwidth.c)
target_link_libraries(read_bandwidth PRIVATE puna_internal)

add_subdirectory(fuzz)
