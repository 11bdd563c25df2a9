# Installs the library, for find_package(tallyheap) and for pkg-config.
include(CMakePackageConfigHelpers)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tallyheap)

set_target_properties(tallyheap_static PROPERTIES EXPORT_NAME static)
install(TARGETS tallyheap tallyheap_static EXPORT tallyheap-targets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tallyheap TYPE INCLUDE)
install(EXPORT tallyheap-targets NAMESPACE tallyheap:: DESTINATION ${config_folder})

write_basic_package_version_file(tallyheap-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES
  ${CMAKE_CURRENT_LIST_DIR}/tallyheap-config.cmake
  ${PROJECT_BINARY_DIR}/tallyheap-config-version.cmake
  DESTINATION ${config_folder})

# Paths are relative to the file, so that they hold under `cmake --install --prefix`.
file(RELATIVE_PATH pkgconfig_to_includes
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/tallyheap.pc.in tallyheap.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tallyheap.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Installs in `folder` a relative link to the installed `file`, so that the whole tree can move.
function(tallyheap_install_link file folder)
  cmake_path(GET file FILENAME name)
  cmake_path(ABSOLUTE_PATH file BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE from)
  file(RELATIVE_PATH target ${from} ${file})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/links)
  file(CREATE_LINK ${target} ${PROJECT_BINARY_DIR}/links/${name} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/links/${name} DESTINATION ${folder})
endfunction()
