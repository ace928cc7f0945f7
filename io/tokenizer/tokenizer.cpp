#include "io/tokenizer/tokenizer.hpp"

#include "core/error.hpp"
#include "core/text_encoding.hpp"
#include "io/tokenizer/added_tokens.hpp"
#include "io/tokenizer/byte_alphabet.hpp"
#include "io/tokenizer/decoder.hpp"
#include "io/tokenizer/description.hpp"
#include "io/tokenizer/model.hpp"
#include "io/tokenizer/normalizer.hpp"
#include "io/tokenizer/post_processor.hpp"
#include "io/tokenizer/pre_tokenizer.hpp"
#include "io/tokenizer/tokenizer_config.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using tokenizer::Component;
using tokenizer::Segment;
using tokenizer::TracedText;

// How many tokens of two sequences fit the room. The shorter keeps up to half of it; if both exceed that, an
// odd token goes to the longer, or to the second of equals.
std::pair<int64_t, int64_t> share_room(int64_t first, int64_t second, int64_t room) {
  const int64_t shorter = std::min({first, second, room / 2});
  const int64_t longer = std::min(std::max(first, second), room - shorter);
  return first > second ? std::pair(longer, shorter) : std::pair(shorter, longer);
}

}  // namespace

struct Tokenizer::Pipeline {
  explicit Pipeline(const Component& file)
      : model(tokenizer::Model::read(file["model"])),
        normalizer(file["normalizer"]),
        pre_tokenizer(file["pre_tokenizer"]),
        post_processor(file["post_processor"]),
        decoder(file["decoder"], pre_tokenizer.is_byte_level()),
        added_tokens(file["added_tokens"], model->vocabulary(), normalizer) {
    // Truncation and padding are leftovers of the last call before saving; transformers resets them too.
    file.allow_only({"version", "truncation", "padding", "added_tokens", "normalizer", "pre_tokenizer",
                     "model", "post_processor", "decoder"});
  }

  // Without special tokens. The spans may be missing unless they are asked for.
  Encoding encode(std::string_view text, bool with_spans) const {
    if (const size_t offset = tokenizer::find_invalid_utf8(text); offset != std::string_view::npos)
      throw InputError("the text is not valid UTF-8 at byte {}; convert it to UTF-8", offset + 1);
    const bool traced = with_spans || pre_tokenizer.needs_sources();
    Encoding encoding;
    for (const Segment& segment : added_tokens.split_raw(text)) {
      if (!segment.id) {
        encode_normalized(normalizer.apply(TracedText::of(text, segment.place, traced)), encoding);
        continue;
      }
      encoding.ids.push_back(*segment.id);
      if (traced) encoding.spans.push_back(segment.place);
    }
    return encoding;
  }

  void encode_normalized(const TracedText& text, Encoding& encoding) const {
    for (const Segment& segment : added_tokens.split_normalized(text.bytes)) {
      if (segment.id) {
        tokenizer::append_token(*segment.id, text, segment.place, encoding);
      } else {
        model->encode(pre_tokenizer.split(text, segment.place), encoding);
      }
    }
  }

  std::string decode(std::span<const int32_t> ids, tokenizer::Stretch stretch) const {
    std::vector<std::string> tokens;
    for (const int32_t id : ids) {
      const std::optional<std::string_view> added = added_tokens.spelling_of(id);
      const std::optional<std::string_view> own = model->vocabulary().token_of(id);
      if (added && !own && decoder.is_byte_level()) {
        // It is plain text, which the decoder would misread.
        tokenizer::spell_bytes(*added, tokens.emplace_back());
      } else if (added || own) {
        tokens.emplace_back(added ? *added : *own);
      }
    }
    return decoder.apply(std::move(tokens), stretch);
  }

  std::unique_ptr<tokenizer::Model> model;
  tokenizer::Normalizer normalizer;
  tokenizer::PreTokenizer pre_tokenizer;
  tokenizer::PostProcessor post_processor;
  tokenizer::Decoder decoder;
  tokenizer::AddedTokens added_tokens;
  tokenizer::TokenRoles roles;
  std::optional<std::string> eos_token;
  bool truncates_left = false;
  bool adds_bos_by_config = false;
};

Tokenizer::Tokenizer(const std::filesystem::path& folder) {
  const tokenizer::TokenizerConfig config(folder);
  pipeline_ = std::make_unique<Pipeline>(tokenizer::read_description(folder, config));
  const Component side = config.options()["truncation_side"];
  pipeline_->truncates_left = !side.is_null() && side.text() == "left";

  tokenizer::TokenRoles& roles = pipeline_->roles = config.named_tokens();
  if (const std::optional<int32_t> id = roles.contains("eos_token") ? std::nullopt : config.eos_id()) {
    if (const auto content = pipeline_->added_tokens.content_of(*id)) roles["eos_token"] = *content;
  }
  const std::string family = config.family();
  for (const auto& [role, token] : config.default_tokens(family.empty() ? "bert" : family)) {
    if (id_of(token)) roles.emplace(role, token);
  }
  if (roles.contains("eos_token")) pipeline_->eos_token = roles["eos_token"];
  if (config.options()["add_bos_token"].flag(false) && roles.contains("bos_token")) {
    if (const std::optional<int32_t> id = id_of(roles["bos_token"]))
      pipeline_->adds_bos_by_config = pipeline_->post_processor.begin_with(*id);
  }
}

Tokenizer::~Tokenizer() = default;

std::vector<int32_t> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  std::vector<int32_t> ids = pipeline_->encode(text, false).ids;
  if (add_special_tokens) pipeline_->post_processor.apply(ids);
  return ids;
}

Encoding Tokenizer::encode_with_spans(std::string_view text, bool add_special_tokens) const {
  Encoding encoding = pipeline_->encode(text, true);
  if (!add_special_tokens) return encoding;
  pipeline_->post_processor.apply(encoding.ids);
  encoding.spans.insert(encoding.spans.begin(), pipeline_->post_processor.added_before(), Range{});
  encoding.spans.resize(encoding.ids.size(), {std::ssize(text), std::ssize(text)});
  return encoding;
}

// Cutting a text changes only the tokens next to the cut, which the margin keeps away from those wanted.
std::string_view Tokenizer::enough_of(std::string_view text, int64_t tokens, bool from_end) const {
  constexpr int64_t margin = 1024;
  const size_t most_bytes = std::max<size_t>(1 << 20, 32 * tokens);
  for (size_t bytes = std::max<size_t>(32 << 10, 2 * tokens); 2 * bytes < text.size(); bytes *= 2) {
    const size_t cut = start_of_character(text, from_end ? text.size() - bytes : bytes);
    const std::string_view part = from_end ? text.substr(cut) : text.substr(0, cut);
    const int64_t found = std::ssize(encode(part, false));
    if (found >= tokens + margin) return part;
    if (bytes >= most_bytes)
      throw InputError("{} bytes of the text give only {} tokens, and it goes on; fix or remove the row",
                       part.size(), found);
  }
  return text;
}

Segments Tokenizer::encode_segments(std::string_view first, std::optional<std::string_view> second,
                                    int64_t max_length) const {
  const int64_t added = pipeline_->post_processor.added(second.has_value());
  if (max_length < added) {
    throw InputError("max_length {} is less than the {} special tokens that the tokenizer adds; raise it",
                     max_length, added);
  }
  const auto encode_enough = [&](std::string_view text) {
    return encode(enough_of(text, max_length, pipeline_->truncates_left), false);
  };
  const std::vector<int32_t> first_ids = encode_enough(first);
  const std::vector<int32_t> second_ids = encode_enough(second.value_or(""));
  const auto [first_size, second_size] =
      share_room(std::ssize(first_ids), std::ssize(second_ids), max_length - added);
  const auto kept = [&](std::span<const int32_t> ids, int64_t size) {
    return pipeline_->truncates_left ? ids.last(size) : ids.first(size);
  };
  Segments segments = pipeline_->post_processor.join(kept(first_ids, first_size),
                                                     kept(second_ids, second_size), second.has_value());
  segments.truncated = first_size < std::ssize(first_ids) || second_size < std::ssize(second_ids);
  return segments;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  return pipeline_->decode(ids, tokenizer::Stretch::whole_text);
}

std::string Tokenizer::decode_continuation(std::span<const int32_t> ids) const {
  return pipeline_->decode(ids, tokenizer::Stretch::continuation);
}

std::string Tokenizer::token_text(int32_t id) const {
  const std::string bytes = decode_continuation({&id, 1});
  std::string text;
  for (std::string_view rest = bytes; !rest.empty();) {
    const size_t valid = tokenizer::find_invalid_utf8(rest);
    text += rest.substr(0, valid);
    if (valid == std::string_view::npos) break;
    text += tokenizer::excerpt(rest.substr(valid, 1));
    rest.remove_prefix(valid + 1);
  }
  return text;
}

std::optional<int32_t> Tokenizer::id_of(std::string_view token) const {
  const std::optional<int32_t> added = pipeline_->added_tokens.id_of(token);
  return added ? added : pipeline_->model->vocabulary().id_of(token);
}

bool Tokenizer::is_added(int32_t id) const { return pipeline_->added_tokens.content_of(id).has_value(); }

bool Tokenizer::is_special(int32_t id) const {
  const std::optional<std::string_view> content = pipeline_->added_tokens.content_of(id);
  return content &&
         (pipeline_->added_tokens.is_special(id) ||
          std::ranges::any_of(special_tokens(), [&](const auto& named) { return named.second == *content; }));
}

bool Tokenizer::adds_bos_by_config() const { return pipeline_->adds_bos_by_config; }

int64_t Tokenizer::size() const {
  return std::max(pipeline_->model->vocabulary().id_limit(), pipeline_->added_tokens.id_limit());
}

const std::optional<std::string>& Tokenizer::eos_token() const { return pipeline_->eos_token; }

std::map<std::string, std::string> Tokenizer::special_tokens() const { return pipeline_->roles; }

}  // namespace troupe
