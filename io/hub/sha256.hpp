// SHA-256, by which the hub names large files.
#pragma once

#include <array>
#include <string>

#include "core/file.hpp"

namespace troupe {

// In lower-case hexadecimal.
std::string sha256_of(const File& file);

std::array<uint8_t, 32> sha256_digest(std::string_view bytes);

}  // namespace troupe
