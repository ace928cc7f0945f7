# The clients are tested from Python, against the built program. `make` installs Debian's packages for that,
# which only Debian's own interpreter sees, so it is tried before the one on the PATH.
set(TROUPE_TEST_PYTHON "" CACHE FILEPATH "A Python with pytest, pyzmq, msgpack, pip, setuptools and wheel")
foreach(python ${TROUPE_TEST_PYTHON} /usr/bin/python3 python3)
  execute_process(COMMAND ${python} -c "import msgpack, pytest, zmq" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(NOT failed)
    set(found ${python})
    break()
  endif()
endforeach()
if(NOT found)
  message(WARNING "No Python has pytest, pyzmq and msgpack, so the clients' tests are left out; set TROUPE_TEST_PYTHON")
  return()
endif()

# browser_test.py needs Chromium and tinker_test.py the Tinker SDK, so each has a target of its own in the Makefile.
foreach(name commands dashboard files local objectives package resident retry sharing steps upgrade)
  add_test(NAME Clients.${name}
    COMMAND ${found} -B -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py --troupe=$<TARGET_FILE:troupe>)
  set_tests_properties(Clients.${name} PROPERTIES LABELS clients)
endforeach()
