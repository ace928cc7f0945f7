troupe_folder(actors PUBLIC troupe_job PRIVATE found::caf found::sqlite spdlog::spdlog)
