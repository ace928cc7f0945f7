troupe_tests(tinker troupe_api tinker_schema)
