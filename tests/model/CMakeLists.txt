troupe_tests(model job_harness)
