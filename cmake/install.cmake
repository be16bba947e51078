# What `cmake --install` gives, besides the manual page and completions (program.cmake) and the CUDA module
# (cuda.cmake). The result may be moved as a whole.
include(CMakePackageConfigHelpers)

set_target_properties(puna_shared PROPERTIES EXPORT_NAME puna)
set_target_properties(puna_static PROPERTIES EXPORT_NAME static)
install(TARGETS puna)
install(TARGETS puna_shared EXPORT puna-shared)
install(TARGETS puna_static EXPORT puna-static)
install(FILES include/puna.h TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/puna)
install(EXPORT puna-shared NAMESPACE puna:: DESTINATION ${package_folder})
install(EXPORT puna-static NAMESPACE puna:: DESTINATION ${package_folder})
list(JOIN PUNA_PACKAGES " " packages)
configure_file(cmake/puna-config.cmake.in puna-config.cmake @ONLY)
write_basic_package_version_file(puna-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/puna-config.cmake ${PROJECT_BINARY_DIR}/puna-config-version.cmake
  DESTINATION ${package_folder})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE loader_flag)
configure_file(cmake/puna.pc.in puna.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/puna.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
