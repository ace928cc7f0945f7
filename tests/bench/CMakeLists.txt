add_executable(kernel_bench kernel_bench.cpp)
target_link_libraries(kernel_bench PRIVATE troupe_kernels benchmark::benchmark found::dnnl)

add_executable(link_bench link_bench.cpp)
target_link_libraries(link_bench PRIVATE job_harness)

add_executable(scale_bench scale/scale_bench.cpp scale/simulated_rank.cpp)
target_link_libraries(scale_bench PRIVATE job_harness spdlog::spdlog)
troupe_compile_as_test(scale_bench)
add_test(NAME Scale.SimulatedRanksOnFourMachinesSaveAndRestart COMMAND scale_bench 16 4 0 tensor_parallel_size=2)
set_tests_properties(Scale.SimulatedRanksOnFourMachinesSaveAndRestart PROPERTIES LABELS actors TIMEOUT 300)
