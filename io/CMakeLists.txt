troupe_folder(io
  PUBLIC troupe_config nlohmann_json::nlohmann_json
  PRIVATE CURL::libcurl found::pcre2 found::utf8proc found::xxhash ZLIB::ZLIB)
target_link_libraries(troupe_io PRIVATE OpenSSL::Crypto)
target_link_libraries(troupe_io PRIVATE ${CMAKE_DL_LIBS})
file(RELATIVE_PATH module ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/troupe/libtroupe_arrow.so)
target_compile_definitions(troupe_io PRIVATE TROUPE_ARROW_FROM_PROGRAM="${module}")
