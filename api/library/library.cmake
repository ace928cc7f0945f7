# libtroupe.so. It shows only the names in include/, so an app needs none of troupe's packages to build.
file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
add_library(troupe_library SHARED ${sources})
add_library(troupe::troupe ALIAS troupe_library)
target_include_directories(troupe_library PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
troupe_unite(troupe_library)
target_precompile_headers(troupe_library REUSE_FROM product_headers)
target_compile_features(troupe_library PUBLIC cxx_std_20)
target_link_libraries(troupe_library PRIVATE troupe_actors spdlog::spdlog ${CMAKE_DL_LIBS})

file(RELATIVE_PATH program ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR}/troupe)
target_compile_definitions(troupe_library PRIVATE TROUPE_PROGRAM_FROM_LIBRARY="${program}")

set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(troupe_library PRIVATE LINKER:--version-script=${exports})
# A sanitizer's runtime comes with the program.
if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  target_link_options(troupe_library PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(troupe_library PROPERTIES
  OUTPUT_NAME troupe EXPORT_NAME troupe VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(troupe_library troupe)
