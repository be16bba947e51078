cmake_minimum_required(VERSION 3.22)
project(puna VERSION 0.1.0 DESCRIPTION "LLM inference engine" LANGUAGES C)

option(PUNA_TESTS "Build the tests" OFF)
option(PUNA_WERROR "Treat warnings as errors" OFF)
set(PUNA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
include(GNUInstallDirs)

if(NOT MSVC)
  # A fused multiply-add that the compiler chose would round differently in a loop's body and its tail.
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wconversion;-Wshadow;-Wvla;-ffp-contract=off>")
  # Rows of tables leave out their last fields, which are then zero.
  add_compile_options($<$<COMPILE_LANGUAGE:C>:-Wno-missing-field-initializers>)
  if(PUNA_WERROR)
    add_compile_options($<$<COMPILE_LANGUAGE:C>:-Werror>)
  endif()
endif()
include(cmake/windows.cmake)
if(PUNA_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-fsanitize=${PUNA_SANITIZE};-fno-sanitize-recover=all;-fno-omit-frame-pointer;-g1>")
  # Instrumented code misleads this warning; the plain build still has it.
  add_compile_options($<$<COMPILE_LANG_AND_ID:C,GNU>:-Wno-maybe-uninitialized>)
  add_link_options(-fsanitize=${PUNA_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
set(PUNA_PACKAGES jansson libpcre2-8 libutf8proc libxxhash)
include(cmake/codecs.cmake)
pkg_check_modules(PUNA_DEPS REQUIRED IMPORTED_TARGET ${PUNA_PACKAGES})

# The library is all of src/ but the program's own folders and the run-time modules.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
puna_choose_for_system(library_sources)
list(FILTER library_sources EXCLUDE REGEX "/src/(cli|convert|hub|server|router|backend/(check|compute|cuda|opencl|vulkan))/(windows/)?[^/]+$")
list(FILTER library_sources EXCLUDE REGEX "${unused_codec_sources}")
list(FILTER library_sources EXCLUDE REGEX "/src/split/mpi/[^/]+$")
set(cpu_sources ${library_sources})
list(FILTER cpu_sources INCLUDE REGEX "/src/backend/cpu/")
if(NOT PUNA_SANITIZE AND NOT MSVC)
  # The plain loops around the kernels count on being vectorised.
  set_source_files_properties(${cpu_sources} src/media/resize.c src/model/patches.c
                              PROPERTIES COMPILE_FLAGS "-O3 -fno-math-errno")
endif()
# Only an instruction set's own folder is compiled for it.
set(avx2_flags -mavx2 -mfma -mf16c)
set(avxvnni_flags ${avx2_flags} -mavxvnni)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
set(amx_flags ${avx512_flags} -mamx-tile -mamx-int8)
# Early scheduling, which GCC does for Arm, moves loads ahead until the tiles no longer fit in the registers.
set(neon_flags $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
set(dotprod_flags ${neon_flags} -march=armv8.2-a+dotprod)
set(i8mm_flags ${neon_flags} -march=armv8.2-a+dotprod+i8mm)
set(x86_levels avx2 avxvnni avx512 amx)
set(arm_levels neon dotprod i8mm)
if(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
  set(built_levels "") # the kernels use GNU extensions
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(built_levels ${x86_levels})
  if(WIN32)
    list(REMOVE_ITEM built_levels amx) # only Linux is asked for the tile registers
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|ARM64")
  set(built_levels ${arm_levels})
endif()
foreach(level ${x86_levels} ${arm_levels})
  set(level_sources ${cpu_sources})
  list(FILTER level_sources INCLUDE REGEX "/cpu/${level}/[^/]+$")
  if(level IN_LIST built_levels)
    set_source_files_properties(${level_sources} PROPERTIES COMPILE_OPTIONS "${${level}_flags}")
  else()
    list(REMOVE_ITEM library_sources ${level_sources})
  endif()
endforeach()

add_library(puna_objects OBJECT ${library_sources})
target_include_directories(puna_objects PRIVATE include src)
target_compile_definitions(puna_objects PRIVATE PUNA_VERSION="${PROJECT_VERSION}" PUNA_LIBDIR="${CMAKE_INSTALL_LIBDIR}")
target_link_libraries(puna_objects PRIVATE PkgConfig::PUNA_DEPS)

add_library(puna_static STATIC $<TARGET_OBJECTS:puna_objects>)
add_library(puna_shared SHARED $<TARGET_OBJECTS:puna_objects>)
foreach(library puna_static puna_shared)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME puna)
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE PkgConfig::PUNA_DEPS Threads::Threads ${system_libraries} ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(puna_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

# For the program, modules and tests, which use the library's inner headers.
add_library(puna_internal INTERFACE)
target_include_directories(puna_internal INTERFACE src)
target_link_libraries(puna_internal INTERFACE puna_static PkgConfig::PUNA_DEPS ${system_libraries})
if(WIN32)
  puna_finish_windows_libraries()
endif()

# Parts of the program that tests use too. The hub loads its libraries on demand, so it takes only their headers.
pkg_check_modules(PUNA_HUB_DEPS REQUIRED libcurl ${crypto_package})
file(GLOB hub_sources CONFIGURE_DEPENDS src/hub/*.c)
add_library(puna_hub STATIC ${hub_sources})
target_include_directories(puna_hub SYSTEM PRIVATE ${PUNA_HUB_DEPS_INCLUDE_DIRS})
target_link_libraries(puna_hub PUBLIC puna_internal)

file(GLOB check_sources CONFIGURE_DEPENDS src/backend/check/*.c)
add_library(puna_check STATIC ${check_sources})
target_link_libraries(puna_check PUBLIC puna_internal)

file(GLOB convert_sources CONFIGURE_DEPENDS src/convert/*.c)
add_library(puna_convert STATIC ${convert_sources})
target_link_libraries(puna_convert PUBLIC puna_internal)

include(cmake/families.cmake)
include(cmake/web.cmake)
include(cmake/server.cmake)
include(cmake/program.cmake)
include(cmake/cuda.cmake)
include(cmake/compute.cmake)
include(cmake/mpi.cmake)
include(cmake/install.cmake)

if(PUNA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
