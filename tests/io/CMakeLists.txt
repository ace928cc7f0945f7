troupe_test_program(io_tests io "*.cpp;*/*.cpp;data/*/*.cpp" troupe_io found::httplib found::pcre2 ZLIB::ZLIB)
