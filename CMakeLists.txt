cmake_minimum_required(VERSION 3.22)
project(troupe VERSION 0.1.0 LANGUAGES C CXX)

option(TROUPE_TESTS "Build the tests and benchmarks" ON)
option(TROUPE_FUZZ "Link the fuzzer with libFuzzer; the preset fuzz sets this" OFF)
option(TROUPE_WERROR "Treat compiler warnings as errors" OFF)

include(GNUInstallDirs)
include(cmake/toolchain.cmake)
include(cmake/packages.cmake)
include(cmake/precompiled.cmake)

# A folder may include only the folders listed before it.
add_subdirectory(core)
add_subdirectory(config)
add_subdirectory(kernels)
add_subdirectory(comm)
add_subdirectory(io)
add_subdirectory(model)
add_subdirectory(actors)
add_subdirectory(api)
include(cmake/cuda.cmake)
include(cmake/install.cmake)

if(TROUPE_TESTS)
  enable_testing()
  add_subdirectory(examples/embedding)
  add_subdirectory(tests)
endif()
