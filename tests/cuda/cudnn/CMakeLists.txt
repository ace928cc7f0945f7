set(folder ${PROJECT_SOURCE_DIR}/kernels/cuda/cudnn)
add_library(cudnn_rules STATIC ${folder}/call.cpp ${folder}/graph_shape.cpp)
target_link_libraries(cudnn_rules PUBLIC troupe_kernels)

# A driver for cuDNN's compiler. It has every function of the toolkit's stub, and like it answers
# CUDA_ERROR_STUB_LIBRARY, except that it agrees to load the finished code.
get_target_property(stub CUDA::cuda_driver IMPORTED_LOCATION)
execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only --format=just-symbols ${stub}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "cu[A-Z][A-Za-z0-9_]*" symbols "${symbols}")
list(REMOVE_DUPLICATES symbols)
set(refusals "")
foreach(symbol ${symbols})
  string(APPEND refusals "__attribute__((weak)) int ${symbol}(void) { return 34; }\n")
endforeach()
file(CONFIGURE OUTPUT refusals.c CONTENT "${refusals}")
add_library(driver_double SHARED driver_double.cpp ${CMAKE_CURRENT_BINARY_DIR}/refusals.c)
set_target_properties(driver_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY double)

# With the real cuDNN, on descriptions of GPUs.
troupe_cuda_tests(cudnn cudnn_rules troupe_cudnn CUDA::cudart_static nlohmann_json::nlohmann_json)
target_compile_definitions(cuda_cudnn_tests PRIVATE TROUPE_DRIVER_DOUBLE="$<TARGET_FILE:driver_double>")
add_dependencies(cuda_cudnn_tests driver_double)

add_subdirectory(plans)
