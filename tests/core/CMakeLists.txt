troupe_tests(core)
