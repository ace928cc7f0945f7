troupe_tests(job job_harness found::httplib spdlog::spdlog)
