# The Vulkan back end, a module that the library loads at run time. It finds Vulkan's loader only then.
find_program(PUNA_GLSLC glslc HINTS ENV VULKAN_SDK PATH_SUFFIXES bin)
find_path(PUNA_VULKAN_HEADERS vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
set(has_vulkan OFF)
if(PUNA_GLSLC AND PUNA_VULKAN_HEADERS AND NOT CMAKE_CROSSCOMPILING)
  set(has_vulkan ON)
endif()
set(wanted ${has_vulkan})
if(PUNA_SANITIZE) # which the drivers do not pass
  set(wanted OFF)
endif()
option(PUNA_VULKAN "Build the Vulkan back end" ${wanted})
if(NOT PUNA_VULKAN)
  return()
endif()
if(NOT has_vulkan)
  message(FATAL_ERROR "PUNA_VULKAN is on, but glslc or Vulkan's headers were not found. Install glslc and libvulkan-dev.")
endif()

set(kernel_folder ${PROJECT_SOURCE_DIR}/src/backend/compute/kernels)
set(dialect_folder ${PROJECT_SOURCE_DIR}/src/backend/vulkan/glsl)
set(shader_folder ${PROJECT_BINARY_DIR}/shaders)
set(glslc ${PUNA_GLSLC} -fshader-stage=compute -std=450 --target-env=vulkan1.2 -Werror)

# A kernel is built plain, and once more for a feature that its "Builds:" line names, if this glslc knows the feature.
# One with a "Needs:" line has no plain build. NVIDIA's matrices stand in for Khronos's before shaderc 2023.5.
function(find_extension feature build extension)
  file(WRITE ${shader_folder}/probe.comp "#extension ${extension} : require\nvoid main() {}\n")
  execute_process(COMMAND ${glslc} probe.comp -o probe.spv WORKING_DIRECTORY ${shader_folder}
    RESULT_VARIABLE failed ERROR_QUIET)
  if(NOT failed)
    set(build_for_${feature} ${build} PARENT_SCOPE)
  endif()
endfunction()
find_extension(dots DOTS GL_EXT_spirv_intrinsics)
find_extension(matrices NV_MATRICES GL_NV_cooperative_matrix)
find_extension(matrices KHR_MATRICES GL_KHR_cooperative_matrix)
if(NOT build_for_matrices STREQUAL "KHR_MATRICES")
  message(STATUS "This glslc has cooperative matrices for NVIDIA's GPUs at most; a newer one speeds up prompts on others")
endif()

file(GLOB kernels CONFIGURE_DEPENDS ${kernel_folder}/*.kernel)
file(GLOB kernel_headers CONFIGURE_DEPENDS ${kernel_folder}/*.h ${dialect_folder}/*.h)
set(shaders "")
set(arrays "")
set(rows "")
foreach(kernel ${kernels})
  get_filename_component(name ${kernel} NAME_WE)
  file(STRINGS ${kernel} feature REGEX "(Builds|Needs): ")
  set(plain PLAIN)
  if(feature MATCHES "Needs: ")
    set(plain "")
  endif()
  string(REGEX REPLACE ".*: ([a-z]+).*" "\\1" feature "${feature}")
  foreach(build ${plain} ${build_for_${feature}})
    set(shader ${name}_${build})
    add_custom_command(OUTPUT ${shader_folder}/${shader}.inc
      COMMAND ${glslc} -DWITH_${build} -I${dialect_folder} -I${kernel_folder} -mfmt=c ${kernel} -o ${shader_folder}/${shader}.inc
      DEPENDS ${kernel} ${kernel_headers}
      COMMENT "Compiling the shader ${shader}"
      VERBATIM)
    list(APPEND shaders ${shader_folder}/${shader}.inc)
    string(APPEND arrays "static const uint32_t ${shader}[] =\n#include \"${shader}.inc\"\n;\n")
    string(APPEND rows "    {\"${name}\", PUNA_SHADER_${build}, ${shader}, sizeof ${shader}},\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT ${shader_folder}/shaders.c
  CONTENT "#include \"backend/vulkan/vulkan.h\"\n\n${arrays}\nconst puna_shader puna_shaders[] = {\n${rows}    {0}};\n")
set_source_files_properties(${shader_folder}/shaders.c PROPERTIES OBJECT_DEPENDS "${shaders}")
add_library(puna_shaders OBJECT ${shader_folder}/shaders.c ${shaders})
set_target_properties(puna_shaders PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # nothing for clang-tidy to read
target_include_directories(puna_shaders PRIVATE include src)
target_include_directories(puna_shaders SYSTEM PUBLIC ${PUNA_VULKAN_HEADERS})

file(GLOB vulkan_sources CONFIGURE_DEPENDS src/backend/vulkan/*.c)
puna_add_compute_module(vulkan ${vulkan_sources})
target_link_libraries(puna-vulkan PRIVATE puna_shaders)
