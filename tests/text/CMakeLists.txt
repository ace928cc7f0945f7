troupe_tests(text troupe_io found::pcre2)
