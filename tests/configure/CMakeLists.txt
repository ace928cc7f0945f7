# A header that says it is too old stands in for an old library.
set(old ${CMAKE_CURRENT_BINARY_DIR}/old)
file(CONFIGURE OUTPUT ${old}/xxhash.h CONTENT "#define XXH_VERSION_MAJOR 0\n#define XXH_VERSION_MINOR 7\n")
add_test(NAME Configure.NamesALibraryThatIsTooOldAndWhatToInstall
  COMMAND ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR} -B ${old}/build -G ${CMAKE_GENERATOR} -DTROUPE_TESTS=OFF
    -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -Dxxhash_INCLUDE=${old})
set_tests_properties(Configure.NamesALibraryThatIsTooOldAndWhatToInstall PROPERTIES LABELS configure
  PASS_REGULAR_EXPRESSION "xxhash is 0\\.7, in .*: install libxxhash-dev 0\\.8 or later")
