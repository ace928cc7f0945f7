// Adds to the "added_tokens" of a tokenizer's description, and numbers them as the `tokenizers` library does.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "io/tokenizer/tokenizer_config.hpp"

namespace troupe::tokenizer {

struct TokenEntry {
  std::string content;
  bool special = false;
  bool normalized = !special;
  bool single_word = false;
  bool lstrip = false;
  bool rstrip = false;

  // From a string or an object.
  static TokenEntry read(const Component& token, bool is_special);
};

// The "added_tokens" of a description, in order.
std::vector<TokenEntry> listed_tokens(const Component& description);

// The tokens that the files beside tokenizer.json name, in the order in which transformers adds them when it
// loads a folder. Some may come twice.
std::vector<TokenEntry> configured_tokens(const std::filesystem::path& folder, const TokenizerConfig& config,
                                          const TokenRoles& roles);

class TokenList {
 public:
  // The description must have a sound model, and outlive this. Its tokens are numbered afresh.
  explicit TokenList(nlohmann::json& description);

  bool is_added(const std::string& content) const { return places_.contains(content); }
  bool is_known(const std::string& content) const;

  // A token that is there already keeps its id, and takes the new flags.
  void put(const TokenEntry& token);
  void put_if_new(const TokenEntry& token);

 private:
  std::optional<uint32_t> id_in_model(const std::string& content) const;

  const nlohmann::json& vocabulary_;
  std::unordered_map<std::string_view, uint32_t> piece_ids_;  // If vocabulary_ is a unigram model's list.
  nlohmann::json& tokens_;
  std::map<std::string, size_t> places_;  // In tokens_.
  uint32_t next_id_;
};

}  // namespace troupe::tokenizer
