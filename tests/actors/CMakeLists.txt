troupe_test_program(actors_tests actors "rank/*.cpp;supervisor/*.cpp" job_harness)
add_subdirectory(service)
