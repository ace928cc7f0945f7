troupe_tests(files troupe_io found::httplib)
