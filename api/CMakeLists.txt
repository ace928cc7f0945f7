troupe_folder(api PUBLIC troupe_actors spdlog::spdlog PRIVATE CLI11::CLI11 found::beast)
troupe_optimise_lightly(troupe_api)
target_compile_definitions(troupe_api PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")

add_executable(troupe cli/main.cpp)
target_link_libraries(troupe PRIVATE troupe_api)
set_target_properties(troupe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
include(dashboard/dashboard.cmake)
include(library/library.cmake)
