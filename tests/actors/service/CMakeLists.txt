troupe_tests(service job_harness found::zeromq)
