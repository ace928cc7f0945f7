troupe_tests(records troupe_io ZLIB::ZLIB)
