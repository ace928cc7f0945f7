troupe_tests(files troupe_io found::httplib)

# Debian builds the library with these, and they change the layout of its classes.
target_compile_definitions(files_tests PRIVATE
  CPPHTTPLIB_OPENSSL_SUPPORT CPPHTTPLIB_ZLIB_SUPPORT CPPHTTPLIB_BROTLI_SUPPORT)
