troupe_folder(core PUBLIC fmt::fmt Threads::Threads)
