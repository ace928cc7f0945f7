troupe_tests(job job_harness found::httplib spdlog::spdlog)
target_compile_definitions(job_tests PRIVATE TROUPE_PROGRAM="$<TARGET_FILE:troupe>")
