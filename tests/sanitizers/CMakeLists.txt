# TSan cannot see the atomics with which an uninstrumented CAF hands an actor from one thread to the next, and to
# suppress CAF's frames would hide every race in a handler. So the tests of the preset tsan load this build of it.

option(TROUPE_INSTRUMENT_CAF "Build CAF with troupe's compiler flags; the preset tsan sets this" OFF)
if(NOT TROUPE_INSTRUMENT_CAF)
  return()
endif()

set(caf_version 0.17.6)
set(caf_sha256 e2bf5bd243f08bb7d8adde197cfe3e6d71314ed3378fe0692f8932f4c3b3928c)
set(TROUPE_CAF_SOURCE "" CACHE STRING "The URL or path of CAF's source archive; if empty, it comes from apt's mirror")

set(caf_archive ${TROUPE_CAF_SOURCE})
if(NOT caf_archive)
  # A mirror keeps a package's source beside the package.
  execute_process(COMMAND apt-get download --print-uris libcaf-dev OUTPUT_VARIABLE uris ERROR_QUIET)
  if(NOT uris MATCHES "^'([^']+)/")
    message(FATAL_ERROR "apt knows no mirror of libcaf-dev. Run apt-get update, or set TROUPE_CAF_SOURCE to the "
      "source archive of CAF ${caf_version}.")
  endif()
  set(caf_archive ${CMAKE_MATCH_1}/actor-framework_${caf_version}.orig.tar.gz)
endif()

if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()
include(FetchContent)
# SOURCE_SUBDIR names a folder without a CMakeLists.txt, so that CAF's own build is left out.
FetchContent_Declare(caf_source URL ${caf_archive} URL_HASH SHA256=${caf_sha256} SOURCE_SUBDIR libcaf_core/src)
FetchContent_MakeAvailable(caf_source)

# It is compiled with the installed headers, as troupe is.
file(GLOB_RECURSE caf_sources ${caf_source_SOURCE_DIR}/libcaf_core/src/*.cpp)
add_library(instrumented_caf SHARED ${caf_sources})
set_target_properties(instrumented_caf PROPERTIES OUTPUT_NAME caf_core SOVERSION ${caf_version} CXX_STANDARD 17)
target_compile_options(instrumented_caf PRIVATE -w)
target_include_directories(instrumented_caf SYSTEM PRIVATE ${caf_INCLUDE})
target_precompile_headers(instrumented_caf PRIVATE <caf/all.hpp>)
