troupe_tests(library job_harness troupe::troupe found::caf)

add_test(NAME Embedding.ExamplesBuildAgainstAnInstalledTreeAndTrain
  COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/installed_test.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR})
set_tests_properties(Embedding.ExamplesBuildAgainstAnInstalledTreeAndTrain PROPERTIES
  LABELS library ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${CMAKE_CXX_FLAGS}")
