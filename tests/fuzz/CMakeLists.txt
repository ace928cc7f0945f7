add_library(fuzz_targets STATIC targets/parsers.cpp)
target_link_libraries(fuzz_targets PUBLIC troupe_io PRIVATE found::msgpack)
if(TROUPE_FUZZ)
  # The wire's sources are named, so that a fuzzing build needs neither the kernels nor the actors.
  target_sources(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/comm/control/packed_json.cpp)
  foreach(name requests/request_fields requests/step_requests sharing/file_requests sharing/place_record
      slurm/slurm_text store/job_record)
    target_sources(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/actors/service/${name}.cpp)
  endforeach()
  foreach(name addresses api_keys json_requests protobuf_bodies)
    target_sources(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/api/tinker/${name}.cpp)
  endforeach()
  target_link_libraries(fuzz_targets PRIVATE tinker_schema OpenSSL::Crypto)
else()
  target_link_libraries(fuzz_targets PRIVATE troupe_api)
endif()

troupe_tests(fuzz fuzz_targets)

# In other builds it is only compiled, which keeps it under the linters.
if(TROUPE_FUZZ)
  add_executable(fuzzer targets/entry.cpp)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzzer OBJECT targets/entry.cpp)
endif()
target_link_libraries(fuzzer PRIVATE fuzz_targets)
