# Compiles the page's files into the program: each becomes an entry of the table in dashboard.cpp.
file(GLOB assets CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/assets/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${assets})
set(entries "")
foreach(asset ${assets})
  cmake_path(GET asset FILENAME name)
  file(READ ${asset} text)
  string(APPEND entries "{\"${name}\", R\"asset(${text})asset\"},\n")
endforeach()
set(generated ${CMAKE_CURRENT_BINARY_DIR}/dashboard)
file(CONFIGURE OUTPUT ${generated}/assets.inc CONTENT "@entries@" @ONLY)
target_include_directories(troupe_api PRIVATE ${generated})

target_link_libraries(troupe_api PRIVATE OpenSSL::Crypto)
