troupe_folder(actors PUBLIC troupe_model PRIVATE found::caf spdlog::spdlog)
