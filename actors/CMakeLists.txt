troupe_folder(actors PUBLIC troupe_model PRIVATE found::caf found::sqlite spdlog::spdlog)
set_source_files_properties(service/job_setup.cpp PROPERTIES COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")
