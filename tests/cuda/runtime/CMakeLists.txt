troupe_cuda_tests(runtime cuda_standin ${CMAKE_DL_LIBS})
target_sources(cuda_runtime_tests PRIVATE fixture.cpp ranks.cpp)

add_executable(cuda_rank_process rank_process.cpp)
target_link_libraries(cuda_rank_process PRIVATE cuda_standin)

add_dependencies(cuda_runtime_tests cuda_rank_process troupe_cuda troupe_cuda_standin)
target_compile_definitions(cuda_runtime_tests PRIVATE
  RANK_PROCESS="$<TARGET_FILE:cuda_rank_process>"
  REAL_MODULE="$<TARGET_FILE:troupe_cuda>"
  STANDIN_MODULE="$<TARGET_FILE:troupe_cuda_standin>")
