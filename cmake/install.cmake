# The installed tree, which may be moved as a whole, and its CMake package.
include(CMakePackageConfigHelpers)

# The archive keeps its libraries in lib/troupe. Unlike a RUNPATH, an RPATH also serves what those libraries need.
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(troupe PROPERTIES INSTALL_RPATH $ORIGIN/${libraries}/troupe)
set_target_properties(troupe_library PROPERTIES INSTALL_RPATH $ORIGIN/troupe)
set_property(TARGET troupe troupe_library APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
set_target_properties(troupe troupe_library PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)

# The component `program` is what the wheel takes.
install(TARGETS troupe COMPONENT program)
install(TARGETS troupe_library EXPORT troupe)
install(DIRECTORY api/include/troupe TYPE INCLUDE)
if(TROUPE_HAS_CUDA)
  # NVIDIA's libraries stay where the build found them.
  set_target_properties(troupe_cuda troupe_cuda_all PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS troupe_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR}/troupe)
  install(TARGETS troupe_cuda_all DESTINATION ${CMAKE_INSTALL_LIBDIR}/troupe COMPONENT all-gpus EXCLUDE_FROM_ALL)
endif()
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC USE_SOURCE_PERMISSIONS)
file(CONFIGURE OUTPUT completion/troupe CONTENT "eval \"$(troupe completion)\"\n")
install(FILES ${PROJECT_BINARY_DIR}/completion/troupe DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

add_custom_target(packages sh ${PROJECT_SOURCE_DIR}/cmake/package.sh ${PROJECT_BINARY_DIR} ${PROJECT_VERSION}
  DEPENDS troupe troupe_library USES_TERMINAL)
if(TROUPE_HAS_CUDA)
  add_dependencies(packages troupe_cuda_all)
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/troupe)
install(EXPORT troupe NAMESPACE troupe:: FILE troupe-config.cmake DESTINATION ${package})
write_basic_package_version_file(troupe-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/troupe-config-version.cmake DESTINATION ${package})
