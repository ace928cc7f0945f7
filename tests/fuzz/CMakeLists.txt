add_library(fuzz_targets STATIC targets/http_peers.cpp targets/parsers.cpp)
target_link_libraries(fuzz_targets PUBLIC troupe_job PRIVATE found::msgpack)
target_compile_definitions(fuzz_targets PRIVATE TROUPE_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
if(TROUPE_HAS_ARROW)
  add_dependencies(fuzz_targets troupe_arrow)
endif()
target_compile_definitions(fuzz_targets PRIVATE TROUPE_ARROW_MODULE="${PROJECT_BINARY_DIR}/libtroupe_arrow.so")
if(TROUPE_FUZZ)
  # These sources are named, so that a fuzzing build does not need the actors.
  target_sources(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/actors/steps/front/names.cpp
    ${PROJECT_SOURCE_DIR}/actors/steps/front/save_record.cpp ${PROJECT_SOURCE_DIR}/api/dashboard/completions.cpp
    ${PROJECT_SOURCE_DIR}/api/http/http_server.cpp)
  foreach(name requests/request_fields requests/step_requests sharing/file_requests sharing/place_record
      slurm/run_folder slurm/slurm_call slurm/slurm_text store/job_record)
    target_sources(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/actors/service/${name}.cpp)
  endforeach()
  foreach(name addresses api_keys json_requests protobuf_bodies)
    target_sources(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/api/tinker/${name}.cpp)
  endforeach()
  target_link_libraries(fuzz_targets PRIVATE tinker_schema OpenSSL::Crypto found::boost)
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
