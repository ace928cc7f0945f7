// Amounts of memory, as people write them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace troupe {

// "96GB", "80 GiB" or "512MiB". A bare number is in GB, unless it is a million or more. Throws InputError.
int64_t parse_bytes(std::string_view setting, std::string_view text);

// "1.50 GiB"
std::string bytes_text(int64_t bytes);

}  // namespace troupe
