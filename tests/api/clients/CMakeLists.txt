if(NOT test_python)
  return()
endif()

# browser_test.py needs Chromium and tinker_test.py the Tinker SDK, so each has a target of its own in the Makefile.
foreach(name commands dashboard files local objectives package resident retry sharing steps upgrade wheel_command)
  add_test(NAME Clients.${name}
    COMMAND ${test_python} -B -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py --troupe=$<TARGET_FILE:troupe>)
  set_tests_properties(Clients.${name} PROPERTIES LABELS clients)
endforeach()
