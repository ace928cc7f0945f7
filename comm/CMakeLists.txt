troupe_folder(comm PUBLIC troupe_config nlohmann_json::nlohmann_json PRIVATE found::boost found::msgpack found::zeromq ${CMAKE_DL_LIBS})
set_source_files_properties(cuda_module.cpp PROPERTIES COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")
# Vectorises the sums.
set_source_files_properties(tcp/tcp_group.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
file(RELATIVE_PATH module ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/troupe/libtroupe_cuda.so)
set_property(SOURCE cuda_module.cpp APPEND PROPERTY COMPILE_DEFINITIONS TROUPE_MODULE_FROM_PROGRAM="${module}")
