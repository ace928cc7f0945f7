# The cases that hold on any back end. The CUDA kernels' tests link them too.
set(cpu_only backends.cpp cpu_test.cpp direct_matmul_test.cpp invariant_matmul_test.cpp)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources ${cpu_only})
add_library(kernel_cases OBJECT ${sources})
target_link_libraries(kernel_cases PUBLIC test_support)
troupe_compile_as_test(kernel_cases)
# The plain references would otherwise take most of the time.
target_compile_options(kernel_cases PRIVATE -O1)

troupe_test_program(kernels_tests kernels "${cpu_only}" kernel_cases troupe_kernels found::highway)
