troupe_folder(comm PUBLIC troupe_config PRIVATE found::gloo found::msgpack found::zeromq)
# Vectorises the sums.
set_source_files_properties(gloo/gloo_group.cpp PROPERTIES COMPILE_OPTIONS -O3)
