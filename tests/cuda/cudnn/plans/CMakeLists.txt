# A program of its own, since the stand-in takes the place of the CUDA runtime.
set(folder ${PROJECT_SOURCE_DIR}/kernels/cuda/cudnn)
troupe_cuda_tests(cudnn_plans cudnn_rules cuda_standin_sanitized)
target_sources(cuda_cudnn_plans_tests PRIVATE fake_planner.cpp ${folder}/planned_attention.cpp ${folder}/staging.cu)
set_target_properties(cuda_cudnn_plans_tests PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
set_source_files_properties(${folder}/staging.cu PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-include;${PROJECT_SOURCE_DIR}/tests/cuda/shim/shim.hpp;-fno-strict-aliasing")
