troupe_tests(soak job_harness)
