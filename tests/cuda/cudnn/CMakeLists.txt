# The folder's own sources, which the stand-in build leaves out.
set(folder ${PROJECT_SOURCE_DIR}/kernels/cuda/cudnn)
add_library(cudnn_rules STATIC ${folder}/call.cpp ${folder}/graph_shape.cpp)
target_link_libraries(cudnn_rules PUBLIC troupe_core)

# With the real cuDNN, on descriptions of GPUs.
troupe_cuda_tests(cudnn cudnn_rules troupe_cudnn CUDA::cudart_static nlohmann_json::nlohmann_json)
target_compile_definitions(cuda_cudnn_tests PRIVATE TROUPE_DRIVER_STUB="$<TARGET_FILE:CUDA::cuda_driver>")

add_subdirectory(plans)

# The program for a real GPU comes from a folder that is read after this one.
function(troupe_add_cudnn_device_cases)
  target_sources(cuda_device_kernel_tests PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/device_cases.cpp)
  target_link_libraries(cuda_device_kernel_tests PRIVATE cudnn_rules)
endfunction()
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR}/tests/cuda CALL troupe_add_cudnn_device_cases)
