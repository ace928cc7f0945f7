// The SHA-256 of a file, by which the hub names large files.
#pragma once

#include <string>

#include "core/file.hpp"

namespace troupe {

// In lower-case hexadecimal.
std::string sha256_of(const File& file);

}  // namespace troupe
