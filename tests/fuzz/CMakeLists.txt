# Each NAME.c is a libFuzzer target, fuzz_NAME, which scripts/fuzz builds and runs. Other builds only compile them,
# so that they keep up with the library and are linted.
file(GLOB target_sources CONFIGURE_DEPENDS *.c)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
if(NOT PUNA_SANITIZE MATCHES "fuzzer-no-link")
  add_library(fuzz_objects OBJECT ${target_sources} ${support_sources})
  target_include_directories(fuzz_objects PRIVATE ..)
  target_link_libraries(fuzz_objects PRIVATE puna_internal)
  return()
endif()

# Instrumented code is slow to compile, so what no parser uses is left out.
list(FILTER library_sources EXCLUDE REGEX "/src/(backend/.+|(engine|sample)/[^/]+)$")
add_library(fuzz_parsers STATIC ${library_sources} ${support_sources})
target_include_directories(fuzz_parsers PUBLIC .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(fuzz_parsers PRIVATE ${PROJECT_BINARY_DIR}/families)
target_compile_definitions(fuzz_parsers PRIVATE $<TARGET_PROPERTY:puna_objects,COMPILE_DEFINITIONS>)
target_link_libraries(fuzz_parsers PUBLIC PkgConfig::PUNA_DEPS Threads::Threads m)
target_link_options(fuzz_parsers PUBLIC -fsanitize=fuzzer
  "LINKER:--wrap=puna_file_open,--wrap=puna_file_close,-u,__wrap_puna_file_open")

foreach(source ${target_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_parsers)
endforeach()
