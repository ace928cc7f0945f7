troupe_tests(server job_harness found::zeromq)
