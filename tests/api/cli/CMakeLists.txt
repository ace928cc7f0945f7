troupe_tests(cli job_harness)
