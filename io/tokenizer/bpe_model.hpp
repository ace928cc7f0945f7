// The "model" of tokenizer.json when it is byte-pair encoding: merges the characters of a word into tokens.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "io/tokenizer/model.hpp"

namespace troupe::tokenizer {

class BpeModel : public Model {
 public:
  explicit BpeModel(const Component& component);

  // A word of n characters takes time n log n.
  void encode(const Words& words, Encoding& encoding) const override;

 private:
  static constexpr int32_t none = -1;

  struct Merge {
    int32_t left = none;
    int32_t right = none;
    int32_t rank = none;
    int32_t result = none;
  };
  struct Workspace;

  void read_merges(const Component& component);
  size_t slot_of(int32_t left, int32_t right) const;
  void start_symbols(std::string_view word, Workspace& workspace) const;
  bool start_bytes(std::string_view character, Workspace& workspace) const;
  void merge_symbols(Workspace& workspace) const;

  std::vector<Merge> merges_;  // A hash table with linear probing, at most half full, a power of two in size.
  std::array<std::optional<int32_t>, 0x180> character_ids_;  // Spares the byte alphabet a lookup by text.
  std::optional<int32_t> unknown_id_;                        // Without it, an unknown character vanishes.
  std::array<std::optional<int32_t>, 256> byte_ids_;         // Empty without byte_fallback.
  bool fuse_unknown_;
  bool ignore_merges_;
};

}  // namespace troupe::tokenizer
