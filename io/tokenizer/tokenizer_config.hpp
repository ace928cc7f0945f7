// What the files beside tokenizer.json say: the special tokens by role, the class and its options.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "io/tokenizer/component.hpp"

namespace troupe::tokenizer {

// From a role, such as "eos_token", to the token's text.
using TokenRoles = std::map<std::string, std::string>;

// In the order in which transformers adds those that a vocabulary lacks.
inline constexpr const char* token_roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                              "pad_token", "cls_token", "mask_token"};

// A token is a string, or an object with "content".
const std::string& content_of(const Component& token);

class TokenizerConfig {
 public:
  // Any of the files may be missing.
  explicit TokenizerConfig(const std::filesystem::path& folder);

  // tokenizer_config.json and special_tokens_map.json. A missing file is an empty object.
  const Component& options() const { return options_; }
  const Component& token_map() const { return token_map_; }

  // Whether it dates from before added_tokens_decoder. Only then does special_tokens_map.json override it.
  bool is_legacy() const { return options_["added_tokens_decoder"].is_null(); }

  // The tokenizer class in lower case and without "Tokenizer", or else that of the model type. It may be
  // empty.
  std::string family() const;

  TokenRoles named_tokens() const;

  // What transformers' class for a family gives the roles that no file mentions.
  TokenRoles default_tokens(const std::string& family) const;

  // From config.json, if it gives exactly one.
  std::optional<int32_t> eos_id() const;

 private:
  Component options_;
  Component token_map_;
  Component model_;
};

}  // namespace troupe::tokenizer
