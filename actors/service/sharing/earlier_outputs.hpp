// Takes up a state folder from before clients had folders: finds whose each output is, and moves nothing.
#pragma once

#include "actors/service/sharing/place_record.hpp"

namespace troupe::service {

// Reads the file, or else makes it from the jobs in the database. Adds `clients_folder` unless that is empty.
// Throws InputError or RunError.
PlaceRecord open_place_record(const std::filesystem::path& file, const std::filesystem::path& database,
                              const std::filesystem::path& clients_folder);

}  // namespace troupe::service
