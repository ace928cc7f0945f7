troupe_cuda_tests(jobs job_harness)
target_compile_definitions(cuda_jobs_tests PRIVATE TROUPE_STANDIN="$<TARGET_FILE:troupe_cuda_standin>")
add_dependencies(cuda_jobs_tests troupe_cuda_standin)
