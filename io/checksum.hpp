// XXH3, the 64-bit checksum of batches, datasets and checkpoints.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "core/file.hpp"
#include "core/view.hpp"

namespace troupe {

// Passing one checksum as the seed of the next chains them.
uint64_t checksum_of(std::span<const std::byte> bytes, uint64_t seed = 0);

// Of contiguous host memory.
inline uint64_t checksum_of(View view, uint64_t seed = 0) {
  return checksum_of({view.as<const std::byte>(), static_cast<size_t>(view.bytes())}, seed);
}

inline uint64_t checksum_of_text(std::string_view text, uint64_t seed = 0) {
  return checksum_of(std::as_bytes(std::span(text)), seed);
}

// The checksum of a whole file. `on_progress` may be empty.
uint64_t checksum_of(const File& file, const std::function<void()>& on_progress = {});

// As checksum_of_text() of its contents, which are never all in memory.
uint64_t unchained_checksum_of(const File& file);

// Sixteen hexadecimal digits.
std::string checksum_text(uint64_t checksum);

}  // namespace troupe
