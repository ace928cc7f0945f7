troupe_tests(cli job_harness)

add_test(NAME Readme.OfflineCommandsRunAsTyped
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/readme_test.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
add_test(NAME Walkthrough.CommandsRunAsTyped
  COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/walkthrough_test.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
set_tests_properties(Readme.OfflineCommandsRunAsTyped Walkthrough.CommandsRunAsTyped PROPERTIES LABELS cli)
