# The HTTP server. Except on Windows, it loads the libraries for TLS on demand, so it takes only their headers.
file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS src/server/*.c)
puna_choose_for_system(server_sources)
add_library(puna_server STATIC ${server_sources})
pkg_check_modules(PUNA_SERVER_DEPS REQUIRED IMPORTED_TARGET libevent>=2.1 ${event_threads_package})
target_link_libraries(puna_server PUBLIC puna_internal PRIVATE puna_hub puna_web PkgConfig::PUNA_SERVER_DEPS)
if(WIN32)
  find_package(OpenSSL 3 REQUIRED)
  find_library(PUNA_EVENT_OPENSSL event_openssl REQUIRED)
  target_link_libraries(puna_server PRIVATE ${PUNA_EVENT_OPENSSL} PkgConfig::PUNA_SERVER_DEPS OpenSSL::SSL crypt32 iphlpapi)
  return()
endif()

pkg_check_modules(PUNA_TLS_DEPS REQUIRED libevent_openssl libssl)
find_library(PUNA_EVENT_OPENSSL event_openssl HINTS ${PUNA_TLS_DEPS_LIBRARY_DIRS} REQUIRED)
file(REAL_PATH ${PUNA_EVENT_OPENSSL} event_openssl_file)
string(REGEX MATCH "[^/]+\\.(so\\.[0-9]+|dylib)" event_openssl_name ${event_openssl_file})
target_include_directories(puna_server SYSTEM PRIVATE ${PUNA_TLS_DEPS_INCLUDE_DIRS})
target_compile_definitions(puna_server PRIVATE PUNA_EVENT_OPENSSL_LIBRARY="${event_openssl_name}")

# llama.cpp's program names, in a folder of their own so that they hide nothing until it is put on PATH.
set(link_folder ${CMAKE_INSTALL_LIBEXECDIR}/puna)
file(RELATIVE_PATH to_program ${CMAKE_INSTALL_FULL_LIBEXECDIR}/puna ${CMAKE_INSTALL_FULL_BINDIR}/puna)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/llama ${PROJECT_BINARY_DIR}/generated/links)
foreach(name llama llama-server llama-cli llama-completion llama-bench llama-batched-bench llama-tokenize llama-fit-params
             llama-quantize llama-imatrix llama-perplexity llama-gguf-split llama-embedding llama-mtmd-cli)
  file(CREATE_LINK ../puna ${PROJECT_BINARY_DIR}/llama/${name} SYMBOLIC)
  file(CREATE_LINK ${to_program} ${PROJECT_BINARY_DIR}/generated/links/${name} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/generated/links/${name} DESTINATION ${link_folder})
endforeach()

install(FILES cmake/puna.service DESTINATION ${CMAKE_INSTALL_DATADIR}/puna)
