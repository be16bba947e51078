# The target puna_web: every file of web/, as the table of src/server/web_files.h.
# The build runs this same file as a script to write the table.
get_filename_component(web_folder "${CMAKE_CURRENT_LIST_DIR}/../web" ABSOLUTE)

if(NOT CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE web_paths CONFIGURE_DEPENDS RELATIVE ${web_folder} ${web_folder}/*)
  list(FILTER web_paths EXCLUDE REGEX "(^|/)[.#]|~$") # what editors leave behind
  list(TRANSFORM web_paths PREPEND ${web_folder}/ OUTPUT_VARIABLE web_files)
  set(web_table ${PROJECT_BINARY_DIR}/web_files.c)
  add_custom_command(OUTPUT ${web_table}
    COMMAND ${CMAKE_COMMAND} "-DPATHS=${web_paths}" -DOUTPUT=${web_table} -P ${CMAKE_CURRENT_LIST_FILE}
    DEPENDS ${web_files} ${CMAKE_CURRENT_LIST_FILE}
    COMMENT "Embedding web/"
    VERBATIM)
  add_library(puna_web STATIC ${web_table})
  target_include_directories(puna_web PUBLIC src)
  set_target_properties(puna_web PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # nothing for clang-tidy to read
  return()
endif()

set(type.css "text/css; charset=utf-8")
set(type.html "text/html; charset=utf-8")
set(type.js "text/javascript; charset=utf-8")
set(type.svg "image/svg+xml")

set(arrays "")
set(rows "")
set(count 0)
string(REPEAT "0x..," 24 line)
foreach(path IN LISTS PATHS)
  get_filename_component(suffix "${path}" LAST_EXT)
  if(NOT DEFINED type${suffix})
    message(FATAL_ERROR "web/${path} has no content type; add one to cmake/web.cmake")
  endif()
  file(READ "${web_folder}/${path}" bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(REGEX REPLACE "(${line})" "\\1\n" bytes "${bytes}")
  # C has no empty arrays, hence the last byte.
  string(APPEND arrays "static const unsigned char file${count}[] = {\n${bytes}0};\n")
  string(APPEND rows "    {\"/${path}\", \"${type${suffix}}\", file${count}, sizeof file${count} - 1},\n")
  math(EXPR count "${count} + 1")
endforeach()
file(WRITE "${OUTPUT}" "#include \"server/web_files.h\"\n\n${arrays}\n"
  "const puna_web_file puna_web_files[] = {\n${rows}};\nconst size_t puna_web_file_count = ${count};\n")
