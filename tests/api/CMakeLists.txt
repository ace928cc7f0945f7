add_subdirectory(cli)
add_subdirectory(clients)
add_subdirectory(library)
add_subdirectory(soak)
