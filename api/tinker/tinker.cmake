# The code of tinker.proto. It is generated while configuring, since the linters need its header and build nothing.
set(schema ${CMAKE_CURRENT_BINARY_DIR}/tinker)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/tinker.proto ${PROTOC})
file(MAKE_DIRECTORY ${schema}/new)
execute_process(COMMAND ${PROTOC} --cpp_out=${schema}/new tinker.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_LIST_DIR} COMMAND_ERROR_IS_FATAL ANY)
foreach(name tinker.pb.h tinker.pb.cc)
  file(COPY_FILE ${schema}/new/${name} ${schema}/${name} ONLY_IF_DIFFERENT)
endforeach()

add_library(tinker_schema STATIC ${schema}/tinker.pb.cc)
target_include_directories(tinker_schema SYSTEM PUBLIC ${schema})
target_link_libraries(tinker_schema PUBLIC found::protobuf)
target_compile_options(tinker_schema PRIVATE -w)
troupe_optimise_lightly(tinker_schema)
target_link_libraries(troupe_api PRIVATE tinker_schema)
