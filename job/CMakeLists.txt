troupe_folder(job PUBLIC troupe_model PRIVATE spdlog::spdlog)
set_source_files_properties(setup/job_setup.cpp PROPERTIES COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")
troupe_optimise_lightly(troupe_job)
