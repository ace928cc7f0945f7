#include "io/tokenizer/tokenizer.hpp"

#include "core/error.hpp"
#include "io/tokenizer/added_tokens.hpp"
#include "io/tokenizer/bpe_model.hpp"
#include "io/tokenizer/byte_alphabet.hpp"
#include "io/tokenizer/component.hpp"
#include "io/tokenizer/normalizer.hpp"
#include "io/tokenizer/post_processor.hpp"
#include "io/tokenizer/pre_tokenizer.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using tokenizer::Component;

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

// In transformers, special_tokens_map.json overrides a tokenizer_config.json from before
// added_tokens_decoder existed, and is not read beside a later one.
std::optional<std::string> named_eos_token(const std::filesystem::path& folder) {
  std::optional<std::string> found;
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    if (!is_present(folder / name)) continue;
    const Component file(folder / name);
    const Component token = file["eos_token"];
    if (token.is_null()) continue;
    const std::string& text = token.is_text() ? token.text() : token["content"].text();
    if (text.empty()) continue;
    found = text;
    if (!file["added_tokens_decoder"].is_null()) break;
  }
  return found;
}

// GPT-2's folder leaves the token to a default in transformers' code, and gives only its id.
std::optional<int32_t> configured_eos_id(const std::filesystem::path& folder) {
  if (!is_present(folder / "config.json")) return std::nullopt;
  const Component file(folder / "config.json");
  const Component id = file["eos_token_id"];
  if (id.is_null()) return std::nullopt;
  if (!id.is_list()) return id.id();
  const std::vector<Component> ids = id.items();
  if (ids.size() != 1) return std::nullopt;
  return ids.front().id();
}

}  // namespace

struct Tokenizer::Pipeline {
  explicit Pipeline(const Component& file)
      : model(file["model"]),
        normalizer(file["normalizer"]),
        pre_tokenizer(file["pre_tokenizer"]),
        post_processor(file["post_processor"]),
        added_tokens(file["added_tokens"], model.vocabulary(), normalizer) {
    // Truncation and padding are leftovers of the last call before saving; transformers resets them too.
    file.allow_only({"version", "truncation", "padding", "added_tokens", "normalizer", "pre_tokenizer",
                     "model", "post_processor", "decoder"});
    if (!pre_tokenizer.is_byte_level()) {
      file["pre_tokenizer"].refuse(
          "has no ByteLevel step, and only byte-level BPE is supported; tokenise the rows yourself and give "
          "input_ids");
    }
    if (const Component decoder = file["decoder"]; !decoder.is_null()) {
      if (decoder.type() != "ByteLevel") decoder.refuse_type("ByteLevel");
      decoder.allow_only({"add_prefix_space", "trim_offsets", "use_regex"});
    }
  }

  void encode_normalized(std::string_view text, std::vector<int32_t>& ids) const {
    for (const tokenizer::Segment& segment : added_tokens.split_normalized(text)) {
      if (segment.id) {
        ids.push_back(*segment.id);
      } else {
        model.encode(pre_tokenizer.split(segment.text), ids);
      }
    }
  }

  tokenizer::BpeModel model;
  tokenizer::Normalizer normalizer;
  tokenizer::PreTokenizer pre_tokenizer;
  tokenizer::PostProcessor post_processor;
  tokenizer::AddedTokens added_tokens;
  std::optional<std::string> eos_token;
};

Tokenizer::Tokenizer(const std::filesystem::path& folder) {
  if (!is_present(folder / "tokenizer.json")) {
    throw InputError(
        "{} has no tokenizer.json; save one there with AutoTokenizer's save_pretrained, or give rows of "
        "input_ids",
        folder.string());
  }
  pipeline_ = std::make_unique<Pipeline>(Component(folder / "tokenizer.json"));
  pipeline_->eos_token = named_eos_token(folder);
  if (pipeline_->eos_token) return;
  if (const std::optional<int32_t> id = configured_eos_id(folder))
    pipeline_->eos_token = pipeline_->added_tokens.content_of(*id);
}

Tokenizer::~Tokenizer() = default;

std::vector<int32_t> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  if (const size_t offset = tokenizer::find_invalid_utf8(text); offset != std::string_view::npos)
    throw InputError("the text is not valid UTF-8 at byte {}; convert it to UTF-8", offset + 1);
  std::vector<int32_t> ids;
  for (const tokenizer::Segment& segment : pipeline_->added_tokens.split_raw(text)) {
    if (segment.id) {
      ids.push_back(*segment.id);
    } else {
      pipeline_->encode_normalized(pipeline_->normalizer.apply(segment.text), ids);
    }
  }
  if (add_special_tokens) pipeline_->post_processor.apply(ids);
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::string bytes;
  for (const int32_t id : ids) {
    if (const auto token = pipeline_->model.vocabulary().token_of(id)) {
      bytes += tokenizer::bytes_of(*token);
    } else {
      bytes += pipeline_->added_tokens.content_of(id).value_or("");
    }
  }
  return bytes;
}

const std::optional<std::string>& Tokenizer::eos_token() const { return pipeline_->eos_token; }

}  // namespace troupe
