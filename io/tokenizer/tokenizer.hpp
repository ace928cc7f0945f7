// Turns text into ids and back, exactly as the `tokenizers` library does with the same tokenizer.json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

// Any number of threads may use one tokenizer at once.
class Tokenizer {
 public:
  // Reads tokenizer.json, and the special tokens from the files beside it. Throws InputError if it is
  // missing or has a component that is not supported.
  explicit Tokenizer(const std::filesystem::path& folder);
  ~Tokenizer();

  // `add_special_tokens` applies the post-processor, which may add a first token.
  std::vector<int32_t> encode(std::string_view text, bool add_special_tokens = true) const;

  // Returns bytes: a character may span tokens. Special tokens are kept, and unknown ids give nothing.
  std::string decode(std::span<const int32_t> ids) const;

  // The end-of-sequence token's text, if the folder names one.
  const std::optional<std::string>& eos_token() const;

 private:
  struct Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace troupe
