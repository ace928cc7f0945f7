#include "io/checksum.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <memory>

namespace troupe {

uint64_t checksum_of(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t checksum_of(const File& file, const std::function<void()>& on_progress) {
  uint64_t checksum = 0;
  for_each_block(file, [&](std::span<const std::byte> block) {
    checksum = checksum_of(block, checksum);
    if (on_progress) on_progress();
  });
  return checksum;
}

uint64_t unchained_checksum_of(const File& file) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  XXH3_64bits_reset(state.get());
  for_each_block(file, [&](std::span<const std::byte> block) {
    XXH3_64bits_update(state.get(), block.data(), block.size());
  });
  return XXH3_64bits_digest(state.get());
}

std::string checksum_text(uint64_t checksum) { return fmt::format("{:016x}", checksum); }

}  // namespace troupe
