# What differs on Windows.

# Filters a list of sources. On Windows, FOLDER/windows/NAME.c takes the place of FOLDER/NAME.c.
function(puna_choose_for_system name)
  set(chosen ${${name}})
  foreach(source IN LISTS ${name})
    if(NOT source MATCHES "^(.*/src/[^/]+)/windows/([^/]+)$")
      continue()
    elseif(WIN32)
      list(REMOVE_ITEM chosen ${CMAKE_MATCH_1}/${CMAKE_MATCH_2})
    else()
      list(REMOVE_ITEM chosen ${source})
    endif()
  endforeach()
  set(${name} ${chosen} PARENT_SCOPE)
endfunction()

if(NOT WIN32)
  set(system_libraries m)
  set(crypto_package libcrypto)
  set(event_threads_package libevent_pthreads)
  return()
endif()

set(system_libraries ws2_32 bcrypt advapi32)
add_compile_definitions(_WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN NOMINMAX NOGDI)
math(EXPR stack_bytes "8 << 20") # as on Linux, which the limits on nesting count on
if(MSVC)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
  add_compile_options(/utf-8 /wd4068) # that warning is of GCC's pragmas
  add_compile_options("$<$<C_COMPILER_ID:MSVC>:/experimental:c11atomics;/Zc:preprocessor>")
  add_link_options(/STACK:${stack_bytes})
  set(windows_manifest ${CMAKE_CURRENT_LIST_DIR}/puna.manifest)
else()
  enable_language(RC)
  add_compile_definitions(__USE_MINGW_ANSI_STDIO=1)
  # GCC cannot align the stack beyond 16 bytes here, yet spills wider vectors as if it had.
  add_compile_options("$<$<COMPILE_LANG_AND_ID:C,GNU>:-Wa,-muse-unaligned-vector-move>")
  add_compile_options($<$<COMPILE_LANGUAGE:C>:-Wno-float-conversion>) # MinGW's isnan and its kin set it off
  add_link_options(LINKER:--stack,${stack_bytes})
  set(windows_manifest ${PROJECT_BINARY_DIR}/manifest.rc)
  file(CONFIGURE OUTPUT ${windows_manifest} CONTENT "1 24 \"${CMAKE_CURRENT_LIST_DIR}/puna.manifest\"\n")
endif()

# Keeps the files of the two libraries and the program apart, which MSVC would all call puna.lib.
function(puna_finish_windows_libraries)
  target_compile_definitions(puna_objects PRIVATE PUNA_BUILDING_LIBRARY)
  set_target_properties(puna_shared PROPERTIES PREFIX lib IMPORT_PREFIX lib)
  set_target_properties(puna_static PROPERTIES OUTPUT_NAME puna_static)
endfunction()
