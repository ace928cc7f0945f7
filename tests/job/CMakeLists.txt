troupe_tests(job job_harness)
