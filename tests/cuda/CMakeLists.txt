# The CUDA module's unchanged sources, on the CPU: kernels under ../standin/shim, and NVIDIA's libraries from
# ../standin/libraries.
if(NOT TROUPE_HAS_CUDA)
  return()
endif()

troupe_find(boost_context libboost-context-dev HEADER boost/context/fiber.hpp LIBRARY boost_context)
troupe_stop_if_missing()

file(GLOB standin_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/standin/*/*.cpp)

# troupe_standin(NAME "host code" options...) builds all that as a static library. The options, such as a sanitizer's,
# also apply to whatever links it.
function(troupe_standin name host_code)
  set_source_files_properties(${TROUPE_CUDA_DEVICE_SOURCES} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
    "-include;${PROJECT_SOURCE_DIR}/tests/standin/shim/shim.hpp;-fno-strict-aliasing;-Wno-unknown-pragmas")
  add_library(${name} STATIC ${host_code} ${TROUPE_CUDA_DEVICE_SOURCES} ${standin_sources})
  troupe_unite(${name})
  target_link_libraries(${name} PUBLIC troupe_cuda_headers found::boost_context)
  target_compile_definitions(${name} PRIVATE ${TROUPE_CUDA_DEFINITIONS})
  target_compile_options(${name} PUBLIC ${ARGN})
  target_link_options(${name} PUBLIC ${ARGN})
endfunction()

troupe_standin(cuda_standin $<TARGET_OBJECTS:troupe_cuda_host>)

# For whole jobs. It is never installed.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(troupe_cuda_standin MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_link_libraries(troupe_cuda_standin PRIVATE cuda_standin)
target_link_options(troupe_cuda_standin PRIVATE LINKER:--undefined=troupe_cuda_entry)
troupe_seal_module(troupe_cuda_standin)
set_target_properties(troupe_cuda_standin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# troupe_cuda_tests(NAME libraries...) builds cuda_NAME_tests from this folder's *_test.cpp files, and
# target_sources can add others. Its tests carry the label `cuda`.
function(troupe_cuda_tests name)
  troupe_test_program(cuda_${name}_tests cuda *_test.cpp ${ARGN})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
