troupe_folder(job PUBLIC troupe_model PRIVATE spdlog::spdlog)
set_source_files_properties(setup/job_setup.cpp PROPERTIES COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")
troupe_optimise_lightly(troupe_job)

# The side process's source is compiled into the program, as a string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS trackers/wandb_client.py)
file(READ trackers/wandb_client.py wandb_client)
file(CONFIGURE OUTPUT generated/wandb_client.inc CONTENT "R\"python(@wandb_client@)python\"\n" @ONLY)
target_include_directories(troupe_job PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
