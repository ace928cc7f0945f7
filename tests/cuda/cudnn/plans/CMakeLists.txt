# A program of its own, since the stand-in takes the place of the CUDA runtime.
troupe_cuda_tests(cudnn_plans cuda_standin_sanitized)
target_sources(cuda_cudnn_plans_tests PRIVATE fake_planner.cpp)
set_target_properties(cuda_cudnn_plans_tests PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
