include(GoogleTest)

# Tests gain less from the optimiser than it costs.
troupe_precompile(test_headers <gmock/gmock.h> <gtest/gtest.h> <rapidcheck.h> <rapidcheck/gtest.h>)
target_link_libraries(test_headers PRIVATE GTest::gmock)
target_compile_options(test_headers PRIVATE -Og)

function(troupe_compile_as_test target)
  troupe_unite(${target})
  target_compile_options(${target} PRIVATE -Og)
  target_precompile_headers(${target} REUSE_FROM test_headers)
endfunction()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC troupe_core GTest::gmock found::rapidcheck)
troupe_compile_as_test(test_support)
target_compile_definitions(test_support PRIVATE TROUPE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

# Builds TARGET from this folder's files that match PATTERN. A fixed seed drives the property tests.
function(troupe_test_program target label pattern)
  file(GLOB sources CONFIGURE_DEPENDS ${pattern})
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE test_support GTest::gtest_main ${ARGN})
  troupe_compile_as_test(${target})
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES LABELS ${label} ENVIRONMENT "RC_PARAMS=seed=1")
endfunction()

# troupe_tests(NAME libraries...) builds NAME_tests from this folder.
function(troupe_tests name)
  troupe_test_program(${name}_tests ${name} *.cpp ${ARGN})
endfunction()

# The clients and the manual are tested from Python, against the built program. `make` installs Debian's packages for
# that, which only Debian's own interpreter sees, so it is tried before the one on the PATH.
set(TROUPE_TEST_PYTHON "" CACHE FILEPATH "A Python with pytest, pyzmq, msgpack, pip, setuptools and wheel")
foreach(python ${TROUPE_TEST_PYTHON} /usr/bin/python3 python3)
  execute_process(COMMAND ${python} -c "import msgpack, pytest, zmq" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(NOT failed)
    set(test_python ${python})
    break()
  endif()
endforeach()
if(NOT test_python)
  message(WARNING "No Python has pytest, pyzmq and msgpack, so the tests of the clients and the manual are left out; "
    "set TROUPE_TEST_PYTHON")
endif()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
