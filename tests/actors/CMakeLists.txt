troupe_test_program(actors_tests actors "rank/*.cpp;supervisor/*.cpp;steps/front/*.cpp;steps/ranks/*.cpp" job_harness found::caf spdlog::spdlog)
add_subdirectory(service)
