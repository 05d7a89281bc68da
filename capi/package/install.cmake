# The installed files find each other by relative paths, so the tree can be moved.
if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR lib) # where the Python package looks
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH command_to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH library_to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set_target_properties(command PROPERTIES INSTALL_RPATH $ORIGIN/${command_to_library})

install(TARGETS command)
if(SKBUILD)
  # A wheel would hold a link as another copy, so a linker script gives -lgradfuse its meaning.
  set(links NAMELINK_SKIP)
  file(GENERATE OUTPUT script/libgradfuse.so CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:gradfuse>)\n")
  install(FILES ${PROJECT_BINARY_DIR}/script/libgradfuse.so TYPE LIB)
else()
  set_target_properties(gradfuse PROPERTIES VERSION ${PROJECT_VERSION})
endif()
install(TARGETS gradfuse EXPORT gradfuse LIBRARY ${links}
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY capi/include/gradfuse TYPE INCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/gradfuse)
write_basic_package_version_file(gradfuse-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT gradfuse NAMESPACE gradfuse:: FILE gradfuse-config.cmake DESTINATION ${package})
install(FILES ${PROJECT_BINARY_DIR}/gradfuse-config-version.cmake DESTINATION ${package})

configure_file(${CMAKE_CURRENT_LIST_DIR}/gradfuse.pc.in gradfuse.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gradfuse.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
