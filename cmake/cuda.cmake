# Builds the CUDA module, if there is a toolkit. Sets TROUPE_HAS_CUDA, and for the tests the module's lists of
# sources.

option(TROUPE_CUDA "Build the CUDA module if nvcc is found" ON)
set(TROUPE_HAS_CUDA OFF)
if(NOT TROUPE_CUDA)
  return()
endif()

find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc PATHS $ENV{CUDA_HOME}/bin /usr/local/cuda/bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No nvcc was found, so this build trains on the CPU only")
  return()
endif()

# The driver compiles the PTX for GPUs that have no native code here: SM75, and those after SM90.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 89-real 90)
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
set(TROUPE_HAS_CUDA ON)

file(GLOB_RECURSE TROUPE_CUDA_HOST_SOURCES CONFIGURE_DEPENDS core/cuda/*.cpp kernels/cuda/*.cpp comm/nccl/*.cpp)
file(GLOB_RECURSE TROUPE_CUDA_DEVICE_SOURCES CONFIGURE_DEPENDS kernels/cuda/*.cu)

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

add_library(troupe_cuda MODULE ${TROUPE_CUDA_HOST_SOURCES} ${TROUPE_CUDA_DEVICE_SOURCES})
target_link_libraries(troupe_cuda PRIVATE troupe_cuda_headers CUDA::cudart_static CUDA::cublasLt ${nccl_LIBRARY})
target_compile_definitions(troupe_cuda PRIVATE ${TROUPE_CUDA_DEFINITIONS})
troupe_seal_module(troupe_cuda)
add_dependencies(troupe troupe_cuda)

# The project's options are g++'s, which nvcc does not take.
# With TROUPE_WERROR, a kernel that spills registers or keeps an array in local memory fails the build.
get_target_property(host_options troupe_cuda COMPILE_OPTIONS)
set(device_options --expt-relaxed-constexpr -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(TROUPE_WERROR)
  list(APPEND device_options --Werror=all-warnings)
endif()
set_target_properties(troupe_cuda PROPERTIES
  COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:${host_options}>;$<$<COMPILE_LANGUAGE:CUDA>:${device_options}>"
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/cudnn.cmake OPTIONAL)
