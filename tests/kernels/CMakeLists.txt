troupe_tests(kernels troupe_kernels found::highway)
