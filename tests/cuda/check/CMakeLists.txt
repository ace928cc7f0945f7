# The GPU check: gpu_check runs the stages, and gpu_check_archive packs it with all that it runs.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "(/main|_test)\\.cpp$")
add_library(gpu_check_stages STATIC ${sources})
target_link_libraries(gpu_check_stages PUBLIC job_harness PRIVATE ${CMAKE_DL_LIBS})
troupe_compile_as_test(gpu_check_stages)

add_executable(gpu_check main.cpp)
target_link_libraries(gpu_check PRIVATE gpu_check_stages)

set(pack python3 ${CMAKE_CURRENT_SOURCE_DIR}/pack.py
  --programs $<TARGET_FILE:troupe> $<TARGET_FILE:gpu_check> $<TARGET_FILE:cuda_device_kernel_tests>
  --host-code $<TARGET_OBJECTS:troupe_cuda_host> $<TARGET_OBJECTS:troupe_cudnn> $<TARGET_FILE:troupe_comm>
    $<TARGET_FILE:troupe_config> $<TARGET_FILE:troupe_kernels> $<TARGET_FILE:troupe_core>
  --cuda-major ${CUDAToolkit_VERSION_MAJOR})
add_custom_target(gpu_check_archive
  COMMAND ${pack} --module $<TARGET_FILE:troupe_cuda_all> --archive ${PROJECT_BINARY_DIR}/troupe-gpu-check.tar.gz
  COMMAND_EXPAND_LISTS VERBATIM)
add_dependencies(gpu_check_archive troupe troupe_cuda_all gpu_check cuda_device_kernel_tests)

troupe_cuda_tests(check gpu_check_stages)
target_compile_definitions(cuda_check_tests PRIVATE
  GPU_CHECK="$<TARGET_FILE:gpu_check>" TROUPE_STANDIN="$<TARGET_FILE:troupe_cuda_standin>")
add_dependencies(cuda_check_tests gpu_check troupe_cuda_standin)

add_test(NAME GpuCheck.RunsFromItsArchive
  COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/archive_test.sh $<TARGET_FILE:troupe_cuda_standin> ${pack}
    --module $<TARGET_FILE:troupe_cuda> COMMAND_EXPAND_LISTS)
set_tests_properties(GpuCheck.RunsFromItsArchive PROPERTIES LABELS cuda)
