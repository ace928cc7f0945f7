troupe_tests(comm troupe_comm job_harness)
