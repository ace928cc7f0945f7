# Builds the CUDA module, if there is a toolkit. Sets TROUPE_HAS_CUDA, and for the tests the module's lists of
# sources.

option(TROUPE_CUDA "Build the CUDA module if nvcc is found" ON)
set(TROUPE_HAS_CUDA OFF)
if(NOT TROUPE_CUDA)
  return()
endif()

find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc HINTS $ENV{CUDA_HOME}/bin PATHS /usr/local/cuda/bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No nvcc was found, so this build trains on the CPU only")
  return()
endif()

# An nvcc that cannot be used would otherwise fail CMake's own test of it, with pages of output.
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version ERROR_QUIET)
string(REGEX REPLACE ".*release ([0-9.]+),.*" "\\1" nvcc_version "${nvcc_version}")
if(NOT DEFINED CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
if(NOT CMAKE_CUDA_COMPILER_WORKS)
  set(nvcc_objection "")
  if(nvcc_version VERSION_LESS 12.2)
    set(nvcc_objection "is of CUDA ${nvcc_version}, and troupe needs 12.2 or later")
  elseif(CMAKE_CUDA_HOST_COMPILER)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} -ccbin ${CMAKE_CUDA_HOST_COMPILER} -E -x cu /dev/null
      OUTPUT_QUIET ERROR_VARIABLE errors)
    if(errors MATCHES "unsupported [A-Za-z]+ version! ([^!.]+)")
      set(nvcc_objection "does not take ${CMAKE_CUDA_HOST_COMPILER}: ${CMAKE_MATCH_1}")
    endif()
  endif()
  if(nvcc_objection)
    set(nvcc ${CMAKE_CUDA_COMPILER})
    unset(CMAKE_CUDA_COMPILER CACHE)
    message(FATAL_ERROR "${nvcc} ${nvcc_objection}. Name a newer toolkit in CUDA_HOME, take one from conda-forge "
      "with `make PACKAGES=conda`, or build for the CPU alone with -DTROUPE_CUDA=OFF.")
  endif()
endif()

# Native code for this machine's oldest GPU, or else for SM80. The driver compiles the PTX for later ones.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE listed RESULT_VARIABLE status ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" capabilities "${listed}")
  list(TRANSFORM capabilities REPLACE "\\." "")
  list(FILTER capabilities INCLUDE REGEX "^(75|[89].|1..)$")
  list(SORT capabilities COMPARE NATURAL)
  set(CMAKE_CUDA_ARCHITECTURES 80)
  if(status EQUAL 0 AND capabilities)
    list(GET capabilities 0 CMAKE_CUDA_ARCHITECTURES)
  endif()
endif()
# A later GPU must not be left with SM75's code, which has no bf16 for tensor cores.
if(CMAKE_CUDA_ARCHITECTURES STREQUAL 75)
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-virtual)
endif()
# For packages and the GPU check. SM86 runs SM80's code.
if(nvcc_version VERSION_LESS 12.8)
  set(TROUPE_ALL_CUDA_ARCHITECTURES 75-real 80-real 89-real 90)
else()
  set(TROUPE_ALL_CUDA_ARCHITECTURES 75-real 80-real 89-real 90-real 100-real 120)
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
# CUDA sources inherit CMAKE_CXX_STANDARD, and CMake before 3.25.2 does not know nvcc's flag for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
find_package(CUDAToolkit REQUIRED)

find_path(nccl_INCLUDE nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(nccl_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT nccl_INCLUDE OR NOT nccl_LIBRARY)
  message(WARNING "nvcc was found but NCCL was not, so this build trains on the CPU only. Install "
                  "libnccl-dev, add NCCL's folder to CMAKE_PREFIX_PATH, or pass -DTROUPE_CUDA=OFF.")
  return()
endif()
troupe_read_version(nccl_version ${nccl_INCLUDE} nccl.h "NCCL_MAJOR;NCCL_MINOR")
if(nccl_version VERSION_LESS 2.18)
  message(FATAL_ERROR "NCCL in ${nccl_INCLUDE} is ${nccl_version}. Install libnccl-dev 2.18 or later, or pass -DTROUPE_CUDA=OFF.")
endif()
set(TROUPE_HAS_CUDA ON)

file(GLOB_RECURSE TROUPE_CUDA_HOST_SOURCES CONFIGURE_DEPENDS core/cuda/*.cpp kernels/cuda/*.cpp comm/nccl/*.cpp)
# The sources that meet cuDNN's own headers, or say that there are none, are cudnn.cmake's.
list(FILTER TROUPE_CUDA_HOST_SOURCES EXCLUDE REGEX "/cudnn/(no_)?frontend\\.cpp$")
file(GLOB_RECURSE TROUPE_CUDA_DEVICE_SOURCES CONFIGURE_DEPENDS kernels/cuda/*.cu)
# Headers are most of a small kernel's compile time, and CMake has no unity build for CUDA before 3.31.
if(TROUPE_UNITY)
  file(GLOB small CONFIGURE_DEPENDS kernels/cuda/*.cu kernels/cuda/checks/*.cu kernels/cuda/cudnn/*.cu
    kernels/cuda/experts/*.cu kernels/cuda/sampling/*.cu)
  list(FILTER small EXCLUDE REGEX "/(attention_(for|back)ward|tensor_core_matmul)\\.cu$")
  list(REMOVE_ITEM TROUPE_CUDA_DEVICE_SOURCES ${small})
  list(TRANSFORM small REPLACE "(.+)" "#include \"\\1\"\n")
  string(JOIN "" includes ${small})
  file(CONFIGURE OUTPUT Unity/small_kernels.cu CONTENT "@includes@" @ONLY)
  list(APPEND TROUPE_CUDA_DEVICE_SOURCES ${PROJECT_BINARY_DIR}/Unity/small_kernels.cu)
endif()

# What the module's sources need in order to compile, whichever libraries they are then linked with.
add_library(troupe_cuda_headers INTERFACE)
target_include_directories(troupe_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS} ${nccl_INCLUDE})
target_link_libraries(troupe_cuda_headers INTERFACE troupe_comm troupe_kernels)
set(TROUPE_CUDA_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")

# A module shows only its entry point. It is never unloaded, since the CUDA runtime in it keeps threads.
function(troupe_seal_module target)
  set(exports ${PROJECT_SOURCE_DIR}/comm/nccl/exports.map)
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${exports} LINKER:-z,nodelete LINKER:--as-needed LINKER:--no-undefined)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
endfunction()

include(cmake/cudnn.cmake)

add_library(troupe_cuda_host OBJECT ${TROUPE_CUDA_HOST_SOURCES})
target_link_libraries(troupe_cuda_host PUBLIC troupe_cuda_headers)
target_compile_definitions(troupe_cuda_host PRIVATE ${TROUPE_CUDA_DEFINITIONS})
troupe_unite(troupe_cuda_host)
target_precompile_headers(troupe_cuda_host REUSE_FROM product_headers)

# With TROUPE_WERROR, a kernel that spills registers or keeps an array in local memory fails the build.
set(TROUPE_NVCC_OPTIONS --expt-relaxed-constexpr -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(TROUPE_WERROR)
  list(APPEND TROUPE_NVCC_OPTIONS --Werror=all-warnings)
endif()

# troupe_cuda_module(NAME FOLDER nvcc's options...) builds FOLDER/libtroupe_cuda.so.
function(troupe_cuda_module name folder)
  add_library(${name} MODULE ${TROUPE_CUDA_DEVICE_SOURCES})
  target_link_libraries(${name} PRIVATE
    troupe_cuda_host troupe_cudnn CUDA::cudart_static CUDA::cublasLt ${nccl_LIBRARY})
  troupe_seal_module(${name})
  # These take the place of the project's options, which are g++'s.
  set(options ${TROUPE_NVCC_OPTIONS} ${ARGN})
  set_target_properties(${name} PROPERTIES
    COMPILE_OPTIONS "${options}" OUTPUT_NAME troupe_cuda LIBRARY_OUTPUT_DIRECTORY ${folder})
endfunction()

troupe_cuda_module(troupe_cuda ${PROJECT_BINARY_DIR})
add_dependencies(troupe troupe_cuda)

# Drivers before CUDA 12.4's cannot read the tighter compression.
set(all_gpus_options "")
if(nvcc_version VERSION_GREATER_EQUAL 13)
  set(all_gpus_options --compress-mode=size)
  # Line numbers let the GPU check's compute-sanitizer locate a fault. They cost no speed, but the wheel has no room.
  if(TROUPE_TESTS)
    list(PREPEND all_gpus_options -lineinfo)
  endif()
endif()
troupe_cuda_module(troupe_cuda_all ${PROJECT_BINARY_DIR}/all-gpus ${all_gpus_options})
set_target_properties(troupe_cuda_all PROPERTIES
  CUDA_ARCHITECTURES "${TROUPE_ALL_CUDA_ARCHITECTURES}" EXCLUDE_FROM_ALL ON)
