# The installed tree, which may be moved as a whole, and its CMake package.
include(CMakePackageConfigHelpers)

install(TARGETS troupe)
install(TARGETS troupe_library EXPORT troupe)
install(DIRECTORY api/include/troupe TYPE INCLUDE)
if(TROUPE_HAS_CUDA)
  # NVIDIA's libraries stay where the build found them.
  set_target_properties(troupe_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS troupe_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR}/troupe)
endif()
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC USE_SOURCE_PERMISSIONS)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/troupe)
install(EXPORT troupe NAMESPACE troupe:: FILE troupe-config.cmake DESTINATION ${package})
write_basic_package_version_file(troupe-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/troupe-config-version.cmake DESTINATION ${package})
