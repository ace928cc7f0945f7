# Makes found::caf, from the installed CAF 0.17 or else from its source: conda-forge has no package of it.

# TSan cannot see the atomics with which an uninstrumented CAF hands an actor from one thread to the next, and to
# suppress CAF's frames would hide every race in a handler.
option(TROUPE_BUILD_CAF "Build CAF from its source, with troupe's compiler flags; the preset tsan sets this" OFF)
set(TROUPE_CAF_SOURCE "" CACHE STRING "The URL or path of CAF's source archive; if empty, it is downloaded")
set(caf_version 0.17.6)
set(caf_sha256 e2bf5bd243f08bb7d8adde197cfe3e6d71314ed3378fe0692f8932f4c3b3928c)

# Only where the compiler looks by itself: another compiler than the system's must not get the system's headers.
find_path(caf_INCLUDE caf/all.hpp PATHS ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES} NO_CMAKE_SYSTEM_PATH NO_SYSTEM_ENVIRONMENT_PATH)
troupe_read_version(installed_caf ${caf_INCLUDE} caf/config.hpp CAF_VERSION)
if(installed_caf MATCHES "^17..$" AND NOT TROUPE_BUILD_CAF)
  troupe_find(caf libcaf-dev HEADER caf/all.hpp LIBRARY caf_core)
  troupe_stop_if_missing()
  return()
endif()

set(caf_archives ${TROUPE_CAF_SOURCE})
if(NOT caf_archives)
  # apt's mirror, where there is one, keeps a package's source beside the package.
  execute_process(COMMAND apt-get download --print-uris libcaf-dev OUTPUT_VARIABLE uris ERROR_QUIET)
  if(uris MATCHES "^'([^']+)/")
    set(caf_archives ${CMAKE_MATCH_1}/actor-framework_${caf_version}.orig.tar.gz)
  endif()
  list(APPEND caf_archives https://github.com/actor-framework/actor-framework/archive/${caf_version}.tar.gz)
endif()

if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()
include(FetchContent)
# SOURCE_SUBDIR names a folder without a CMakeLists.txt, so that CAF's own build is left out.
FetchContent_Declare(caf_source URL ${caf_archives} URL_HASH SHA256=${caf_sha256} SOURCE_SUBDIR libcaf_core/src)
FetchContent_MakeAvailable(caf_source)

set(CAF_LOG_LEVEL QUIET)
configure_file(${caf_source_SOURCE_DIR}/cmake/build_config.hpp.in caf/caf/detail/build_config.hpp @ONLY)
file(GLOB_RECURSE caf_sources ${caf_source_SOURCE_DIR}/libcaf_core/src/*.cpp)
# Its macros would reach the sources after it.
set_source_files_properties(${caf_source_SOURCE_DIR}/libcaf_core/src/detail/ripemd_160.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(caf_core STATIC ${caf_sources})
add_library(found::caf ALIAS caf_core)
set_target_properties(caf_core PROPERTIES CXX_STANDARD 17 UNITY_BUILD ${TROUPE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(caf_core PRIVATE -w)
target_include_directories(caf_core SYSTEM PUBLIC ${caf_source_SOURCE_DIR}/libcaf_core ${PROJECT_BINARY_DIR}/caf)
install(FILES ${caf_source_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR}/licences/caf COMPONENT program)
