# The installed files find each other by relative paths, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH command_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH library_to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set_target_properties(command PROPERTIES INSTALL_RPATH $ORIGIN/${command_to_library})

install(TARGETS command)
install(TARGETS gradfuse EXPORT gradfuse INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY capi/include/gradfuse TYPE INCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/gradfuse)
write_basic_package_version_file(gradfuse-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT gradfuse NAMESPACE gradfuse:: FILE gradfuse-config.cmake DESTINATION ${package})
install(FILES ${PROJECT_BINARY_DIR}/gradfuse-config-version.cmake DESTINATION ${package})

configure_file(${CMAKE_CURRENT_LIST_DIR}/gradfuse.pc.in gradfuse.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gradfuse.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
