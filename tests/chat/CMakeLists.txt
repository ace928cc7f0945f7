troupe_tests(chat troupe_io)
