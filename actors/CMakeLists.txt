troupe_folder(actors PUBLIC troupe_job PRIVATE found::caf found::sqlite spdlog::spdlog)
troupe_optimise_lightly(troupe_actors)
