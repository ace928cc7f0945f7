add_library(nvml_double SHARED nvml_double.cpp)
set_target_properties(nvml_double PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY double)

troupe_cuda_tests(jobs job_harness spdlog::spdlog)
target_compile_definitions(cuda_jobs_tests PRIVATE
  TROUPE_STANDIN="$<TARGET_FILE:troupe_cuda_standin>" NVML_DOUBLE="$<TARGET_FILE_DIR:nvml_double>")
add_dependencies(cuda_jobs_tests troupe_cuda_standin nvml_double)
