# The OpenCL back end, a module that the library loads at run time. It finds OpenCL's loader only then, and has the
# driver compile its kernels. The build runs this same file as a script to embed their text.
if(CMAKE_SCRIPT_MODE_FILE)
  set(arrays "")
  set(rows "")
  string(REPEAT "'.x..'," 16 line)
  foreach(path IN LISTS PATHS)
    get_filename_component(name "${path}" NAME)
    string(MAKE_C_IDENTIFIER "${name}" array)
    file(READ "${path}" bytes HEX)
    string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${bytes}")
    string(REGEX REPLACE "(${line})" "\\1\n" bytes "${bytes}")
    string(APPEND arrays "static const char ${array}[] = {\n${bytes}0};\n")
    string(APPEND rows "    {\"${name}\", ${array}},\n")
  endforeach()
  file(WRITE "${OUTPUT}" "#include \"backend/opencl/opencl.h\"\n\n${arrays}\n"
    "const puna_kernel_file puna_kernel_files[] = {\n${rows}    {0}};\n")
  return()
endif()

find_path(PUNA_OPENCL_HEADERS CL/cl_ext.h HINTS ENV OCL_ROOT PATH_SUFFIXES include)
set(has_opencl "")
if(PUNA_OPENCL_HEADERS AND NOT CMAKE_CROSSCOMPILING) # and they are from 2021 or later
  file(STRINGS ${PUNA_OPENCL_HEADERS}/CL/cl_ext.h has_opencl REGEX "DOT_PRODUCT_ACCELERATION_PROPERTIES_4x8BIT")
endif()
set(wanted OFF)
if(has_opencl AND NOT PUNA_SANITIZE) # which the drivers do not pass
  set(wanted ON)
endif()
option(PUNA_OPENCL "Build the OpenCL back end" ${wanted})
if(NOT PUNA_OPENCL)
  return()
endif()
if(NOT has_opencl)
  message(FATAL_ERROR "PUNA_OPENCL is on, but no OpenCL headers from 2021 or later were found. Install opencl-c-headers.")
endif()

file(GLOB kernel_files CONFIGURE_DEPENDS
  src/backend/compute/kernels/*.kernel src/backend/compute/kernels/*.h src/backend/opencl/c/*.h)
set(kernel_table ${PROJECT_BINARY_DIR}/kernel_files.c)
add_custom_command(OUTPUT ${kernel_table}
  COMMAND ${CMAKE_COMMAND} "-DPATHS=${kernel_files}" -DOUTPUT=${kernel_table} -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${kernel_files} ${CMAKE_CURRENT_LIST_FILE}
  COMMENT "Embedding the kernels for OpenCL"
  VERBATIM)
add_library(puna_kernel_files OBJECT ${kernel_table})
set_target_properties(puna_kernel_files PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # nothing for clang-tidy to read
target_include_directories(puna_kernel_files PRIVATE include src)
target_include_directories(puna_kernel_files SYSTEM PUBLIC ${PUNA_OPENCL_HEADERS})

file(GLOB opencl_sources CONFIGURE_DEPENDS src/backend/opencl/*.c)
puna_add_compute_module(opencl ${opencl_sources})
target_link_libraries(puna-opencl PRIVATE puna_kernel_files)
