troupe_folder(io
  PUBLIC troupe_config nlohmann_json::nlohmann_json
  PRIVATE CURL::libcurl found::pcre2 found::utf8proc found::xxhash ZLIB::ZLIB)
target_link_libraries(troupe_io PRIVATE OpenSSL::Crypto)
