add_executable(kernel_bench kernel_bench.cpp)
target_link_libraries(kernel_bench PRIVATE troupe_kernels benchmark::benchmark found::dnnl)

add_executable(link_bench link_bench.cpp)
target_link_libraries(link_bench PRIVATE job_harness)
