troupe_folder(model PUBLIC troupe_kernels troupe_comm troupe_io PRIVATE found::pcre2)
# Vectorises the search for values that are not finite.
set_source_files_properties(weights/weight_transfer.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
