# On Windows, only these are built: the system's own test, and the programs that pytest drives.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_executable(windows_system test_system.c ${windows_manifest})
target_include_directories(windows_system PRIVATE ..)
target_link_libraries(windows_system PRIVATE puna_internal PkgConfig::CMOCKA)
add_test(NAME windows_system COMMAND windows_system)

foreach(name logits media_driver network jinja_render tokenizer_driver)
  add_executable(${name} ../tools/${name}.c binary_streams.c ${windows_manifest})
  target_link_libraries(${name} PRIVATE puna_internal)
endforeach()

add_executable(example_chat ${PROJECT_SOURCE_DIR}/examples/chat.c ${windows_manifest})
target_link_libraries(example_chat PRIVATE puna_shared)
