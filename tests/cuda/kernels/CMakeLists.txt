# The cases that hold on any GPU are kernel_cases and this folder's *_cases.cpp.
file(GLOB own_sources CONFIGURE_DEPENDS *_cases.cpp)
add_library(cuda_kernel_cases OBJECT ${own_sources} backends.cpp)
target_link_libraries(cuda_kernel_cases PUBLIC test_support)
troupe_compile_as_test(cuda_kernel_cases)
target_compile_options(cuda_kernel_cases PRIVATE -O1)

# UndefinedBehaviorSanitizer is what finds a vector access that a GPU would refuse as misaligned.
troupe_standin(cuda_standin_sanitized "${TROUPE_CUDA_HOST_SOURCES}" -fsanitize=address,undefined -fno-sanitize-recover=all -O1 -g1)
# These checks would keep these kernels' sums out of registers, and their tests take most of the time.
set(tiled_sources attention_*.cu flash/*.cu delta/*.cu experts/tensor_core_matmul.cu)
list(TRANSFORM tiled_sources PREPEND ${PROJECT_SOURCE_DIR}/kernels/cuda/)
file(GLOB tiled_sources ${tiled_sources})
set_property(SOURCE ${tiled_sources} APPEND PROPERTY COMPILE_OPTIONS
  -O2 -fno-sanitize=null,object-size,pointer-overflow -fno-sanitize-address-use-after-scope)
# The models of the tensor cores check their own operands.
set_property(SOURCE ${PROJECT_SOURCE_DIR}/tests/standin/shim/instructions.cpp APPEND PROPERTY COMPILE_OPTIONS -O2 -fno-sanitize=undefined)

troupe_cuda_tests(kernels kernel_cases cuda_kernel_cases cuda_standin_sanitized)
target_sources(cuda_kernels_tests PRIVATE standin_gpu.cpp)
set_target_properties(cuda_kernels_tests PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)

# For a machine with a GPU, so CTest does not know it.
add_executable(cuda_device_kernel_tests device_main.cpp layer_matmuls.cpp)
target_link_libraries(cuda_device_kernel_tests PRIVATE kernel_cases cuda_kernel_cases ${CMAKE_DL_LIBS})
