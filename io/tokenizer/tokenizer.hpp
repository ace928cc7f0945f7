// Turns text into ids and back, exactly as the `tokenizers` library does with the same tokenizer.json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/tokenizer/encoding.hpp"

namespace troupe {

// Any number of threads may use one tokenizer at once.
class Tokenizer {
 public:
  // Reads tokenizer.json or BERT's vocab.txt, and the special tokens from the files beside it. Throws
  // InputError if it is missing or has a component that is not supported.
  explicit Tokenizer(const std::filesystem::path& folder);
  ~Tokenizer();

  // `add_special_tokens` applies the post-processor, which may add tokens at either end.
  std::vector<int32_t> encode(std::string_view text, bool add_special_tokens = true) const;
  Encoding encode_with_spans(std::string_view text, bool add_special_tokens) const;

  // Tokenising takes dozens of bytes for each of the text's. This gives the whole text, or else a part that
  // has the same first (or last) `tokens` tokens, and more. Throws InputError if a long text has almost none.
  std::string_view enough_of(std::string_view text, int64_t tokens, bool from_end = false) const;

  // With special tokens, and at most `max_length` tokens in all. The longer text is cut first.
  Segments encode_segments(std::string_view first, std::optional<std::string_view> second,
                           int64_t max_length) const;

  // Returns bytes: a character may span tokens. Special tokens are kept, and unknown ids give nothing.
  std::string decode(std::span<const int32_t> ids) const;

  // What these ids add to a text that has begun, so a leading space stays. They may come one at a time.
  std::string decode_continuation(std::span<const int32_t> ids) const;

  // The continuation that one token makes, as valid UTF-8: a byte of a divided character reads "\xE2".
  std::string token_text(int32_t id) const;

  // The token is spelled as in the vocabulary.
  std::optional<int32_t> id_of(std::string_view token) const;

  // Whether the token is one of tokenizer.json's added_tokens, as control tokens are.
  bool is_added(int32_t id) const;

  // Whether it is one of those that transformers' skip_special_tokens leaves out.
  bool is_special(int32_t id) const;

  // Whether only tokenizer_config.json's add_bos_token, and no post-processor, asks for a first token.
  bool adds_bos_by_config() const;

  // The largest id, plus one.
  int64_t size() const;

  // The end-of-sequence token's text, if the folder names one.
  const std::optional<std::string>& eos_token() const;

  // From "bos_token" to its text, and likewise for eos, unk, sep, pad, cls and mask, where there is one.
  std::map<std::string, std::string> special_tokens() const;

 private:
  struct Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace troupe
