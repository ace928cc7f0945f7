# The wire's sources are named, so that a fuzzing build needs neither the kernels nor the actors.
add_library(fuzz_targets STATIC targets/parsers.cpp
  ${PROJECT_SOURCE_DIR}/comm/packed_json.cpp ${PROJECT_SOURCE_DIR}/actors/server/request_fields.cpp
  ${PROJECT_SOURCE_DIR}/actors/server/job_record.cpp)
target_link_libraries(fuzz_targets PUBLIC troupe_io PRIVATE found::msgpack)

troupe_tests(fuzz fuzz_targets)

# In other builds it is only compiled, which keeps it under the linters.
if(TROUPE_FUZZ)
  add_executable(fuzzer targets/entry.cpp)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzzer OBJECT targets/entry.cpp)
endif()
target_link_libraries(fuzzer PRIVATE fuzz_targets)
