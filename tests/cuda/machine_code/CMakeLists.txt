# NVIDIA's own tools judge the kernels' machine code, and the shim's model of the tensor cores.
set(tools ${PROJECT_BINARY_DIR}/nvidia-tools)

troupe_unpack_wheel(${tools}/cutlass nvidia-cutlass==4.2.0.0
  f9599ada45c7bcb6bf53f7d3f0a7d154183e53451c01bfa59eecd37dd4a693f6 cutlass_library/source/include)
if(EXISTS ${tools}/cutlass)
  troupe_cuda_tests(fragments)
  target_include_directories(cuda_fragments_tests SYSTEM PRIVATE
    ${tools}/cutlass/cutlass_library/source/include ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_INCLUDE_DIRS}/cccl)
endif()

if(NOT CMAKE_HOST_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()
troupe_unpack_wheel(${tools}/cuobjdump nvidia-cuda-cuobjdump==13.2.86
  d332c2ffe78e703ca0a3894be927f83124244e2acf0d792b8c12b4362d44d837 nvidia)
troupe_unpack_wheel(${tools}/nvdisasm nvidia-cuda-nvdisasm==13.2.86
  53606e719ecae07a2335f95902d5a1393a0cc1c317499ee7ffcf628a44385f2c nvidia)
if(NOT EXISTS ${tools}/cuobjdump OR NOT EXISTS ${tools}/nvdisasm)
  return()
endif()

# troupe_machine_code(NAME "architectures" sources...) compiles kernels as the module does.
function(troupe_machine_code name architectures)
  list(TRANSFORM architectures APPEND -real)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/kernels/cuda/ OUTPUT_VARIABLE sources)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PRIVATE troupe_cuda_headers)
  set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES "${architectures}" COMPILE_OPTIONS "${TROUPE_NVCC_OPTIONS}")
endfunction()
troupe_machine_code(flash_machine_code "75;80;89;90" flash/forward.cu flash/backward.cu)
troupe_machine_code(row_machine_code 90 rope.cu norm.cu layer_norm.cu gate.cu)

add_test(NAME MachineCode COMMAND ${CMAKE_COMMAND} -E env
  PATH=${tools}/cuobjdump/nvidia/cu13/bin:${tools}/nvdisasm/nvidia/cu13/bin:/usr/bin:/bin
  FLASH_CODE=$<TARGET_FILE:flash_machine_code> ROW_CODE=$<TARGET_FILE:row_machine_code>
  /usr/bin/python3 -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/machine_code_test.py)
set_tests_properties(MachineCode PROPERTIES LABELS cuda)
