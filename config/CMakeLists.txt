troupe_folder(config PUBLIC troupe_core PRIVATE found::yaml)
troupe_optimise_lightly(troupe_config)
