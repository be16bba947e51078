# The program, and the manual page and completions that it writes from its table of options.
file(GLOB_RECURSE program_sources CONFIGURE_DEPENDS src/cli/*.c src/router/*.c)
puna_choose_for_system(program_sources)
add_executable(puna ${program_sources})
target_link_libraries(puna PRIVATE puna_server puna_hub puna_convert puna_check puna_internal PkgConfig::PUNA_SERVER_DEPS)
if(WIN32)
  target_sources(puna PRIVATE ${windows_manifest})
  set_target_properties(puna PROPERTIES ARCHIVE_OUTPUT_NAME puna_program) # or it would replace the DLL's import library
  return()
endif()
pkg_check_modules(PUNA_PROGRAM_DEPS REQUIRED IMPORTED_TARGET libedit)
target_link_libraries(puna PRIVATE PkgConfig::PUNA_PROGRAM_DEPS)

if(NOT CMAKE_CROSSCOMPILING)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  add_custom_command(TARGET puna POST_BUILD WORKING_DIRECTORY ${generated}
    COMMAND puna manual > puna.1
    COMMAND puna completions bash > puna
    COMMAND puna completions zsh > _puna
    COMMAND puna completions fish > puna.fish)
  install(FILES ${generated}/puna.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${generated}/puna DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(FILES ${generated}/_puna DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
  install(FILES ${generated}/puna.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
endif()
