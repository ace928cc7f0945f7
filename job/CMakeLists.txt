troupe_folder(job PUBLIC troupe_model PRIVATE spdlog::spdlog)
set_source_files_properties(setup/job_setup.cpp PROPERTIES COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")
troupe_optimise_lightly(troupe_job)

# The side processes' sources are compiled into the program, as strings.
foreach(script trackers/wandb_client.py rewards/reward_host.py rewards/built_in_rewards.py)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
  get_filename_component(name ${script} NAME_WE)
  file(READ ${script} source)
  file(CONFIGURE OUTPUT generated/${name}.inc CONTENT "R\"python(@source@)python\"\n" @ONLY)
endforeach()
target_include_directories(troupe_job PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
