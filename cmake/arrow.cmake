# Builds the module that reads Parquet and Arrow files. Debian has no Apache Arrow, so its headers and libraries come
# from the pyarrow wheel. Sets TROUPE_HAS_ARROW.

set(TROUPE_ARROW ON CACHE STRING "Build the module that reads Parquet and Arrow files: ON, OFF or REQUIRED")
set(TROUPE_HAS_ARROW OFF)
if(NOT TROUPE_ARROW OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  message(STATUS "This build reads no Parquet or Arrow files")
  return()
endif()

set(arrow_version 27.0.0)
set(arrow_wheel_sha256 0502f77ea3847a587be5733d53be2e6ddc5ebebea47e75bd0803b62fc2c0df94)
set(arrow_libraries pyarrow/libparquet.so.2700 pyarrow/libarrow.so.2700)
set(arrow_licences pyarrow-${arrow_version}.dist-info/licenses)

set(arrow_folder ${PROJECT_BINARY_DIR}/pyarrow-${arrow_version})
troupe_unpack_wheel(${arrow_folder} pyarrow==${arrow_version} ${arrow_wheel_sha256}
  pyarrow/include ${arrow_libraries} ${arrow_licences})
if(NOT EXISTS ${arrow_folder} AND TROUPE_ARROW STREQUAL REQUIRED)
  message(FATAL_ERROR "This build needs Apache Arrow, which pip could not download.")
elseif(NOT EXISTS ${arrow_folder})
  message(WARNING "Building without Apache Arrow, so Parquet and Arrow files will be refused.")
  return()
endif()
set(TROUPE_HAS_ARROW ON)
list(TRANSFORM arrow_libraries PREPEND ${arrow_folder}/)

add_library(troupe_arrow MODULE io/arrow/arrow_table.cpp)
target_include_directories(troupe_arrow PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(troupe_arrow SYSTEM PRIVATE ${arrow_folder}/pyarrow/include)
target_link_libraries(troupe_arrow PRIVATE ${arrow_libraries})
troupe_optimise_lightly(troupe_arrow)
# The module is never unloaded, since Arrow keeps state until the process ends.
target_link_options(troupe_arrow PRIVATE LINKER:-z,nodelete)
set_target_properties(troupe_arrow PROPERTIES
  CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH $ORIGIN)
add_dependencies(troupe troupe_arrow)

install(TARGETS troupe_arrow DESTINATION ${CMAKE_INSTALL_LIBDIR}/troupe COMPONENT program)
install(FILES ${arrow_libraries} DESTINATION ${CMAKE_INSTALL_LIBDIR}/troupe COMPONENT program)
install(DIRECTORY ${arrow_folder}/${arrow_licences}/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/licences/apache-arrow COMPONENT program)
