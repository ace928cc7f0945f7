if(NOT test_python)
  return()
endif()
add_test(NAME Manual.LinksResolve COMMAND ${test_python} -B -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/links_test.py)
add_test(NAME Manual.CommandsRunAsTyped
  COMMAND ${CMAKE_COMMAND} -E env TROUPE=$<TARGET_FILE:troupe>
    ${test_python} -B -m pytest -q -s ${CMAKE_CURRENT_SOURCE_DIR}/commands_test.py)
set_tests_properties(Manual.LinksResolve Manual.CommandsRunAsTyped PROPERTIES LABELS docs)
