#include "io/checksum.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <vector>

namespace troupe {

uint64_t checksum_of(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t checksum_of(const File& file, const std::function<void()>& on_progress) {
  constexpr int64_t block_bytes = 1 << 20;
  const int64_t size = file.size();
  std::vector<std::byte> block(std::min(size, block_bytes));
  uint64_t checksum = 0;
  for (int64_t done = 0; done < size; done += block_bytes) {
    block.resize(std::min(size - done, block_bytes));
    file.read(done, block.data(), std::ssize(block));
    checksum = checksum_of(block, checksum);
    if (on_progress) on_progress();
  }
  return checksum;
}

std::string checksum_text(uint64_t checksum) { return fmt::format("{:016x}", checksum); }

}  // namespace troupe
