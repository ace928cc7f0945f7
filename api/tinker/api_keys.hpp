// The keys that the Tinker gateway admits, and the owner that each stands for.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::tinker {

// The keys on the lines of `file`, whoever may read it. Throws InputError, which never shows a key.
std::vector<std::string> read_key_lines(const std::filesystem::path& file);

// 256 bits from the system, in hexadecimal.
std::string draw_secret();

class ApiKeys {
 public:
  explicit ApiKeys(const std::vector<std::string>& keys);

  // The key's place in the list. Its time tells nothing of how much of a guess was right.
  std::optional<size_t> find(std::string_view guess) const;

  std::string owner(size_t key) const;

 private:
  std::vector<std::array<uint8_t, 32>> digests_;
};

}  // namespace troupe::tinker
