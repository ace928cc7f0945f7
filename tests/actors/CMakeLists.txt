troupe_tests(actors job_harness)
