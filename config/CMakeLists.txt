troupe_folder(config PUBLIC troupe_core PRIVATE found::yaml)
