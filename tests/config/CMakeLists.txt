troupe_tests(config troupe_io)
