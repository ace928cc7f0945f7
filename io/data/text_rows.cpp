// Rows of plain text, which go through no chat template.
#include <algorithm>

#include "io/data/row_formats.hpp"
#include "io/tokenizer/tokenizer.hpp"

namespace troupe {
namespace {

std::string with_eos(const std::string& text, const RowContext& context) {
  const std::optional<std::string>& eos = context.tokenizer->eos_token();
  if (!eos) {
    throw InputError(
        "the row needs an end-of-sequence token, and the tokenizer in {} names none; set eos_token",
        context.request.model_folder.string());
  }
  return text.ends_with(*eos) ? text : text + *eos;
}

// Text that has been through a chat template may already start with the token that the tokenizer adds.
std::vector<int32_t> tokenize(std::string_view text, const RowContext& context) {
  std::vector<int32_t> ids = context.tokenizer->encode(text);
  if (ids.size() < 2 || ids[0] != ids[1]) return ids;
  const std::vector<int32_t> added = context.tokenizer->encode("");
  if (!added.empty() && added[0] == ids[0]) ids.erase(ids.begin());
  return ids;
}

EncodedRow encode_joined(const std::string& prompt, const std::string& completion,
                         const RowContext& context) {
  const std::vector<int32_t> ids = tokenize(prompt + with_eos(completion, context), context);
  EncodedRow encoded{ids, ids};
  if (context.request.completion_only_loss) {
    const std::vector<int32_t> prompt_ids = tokenize(prompt, context);
    const size_t masked = std::min(prompt_ids.size(), ids.size());
    std::fill_n(encoded.labels.begin(), masked, ignored_label);
    encoded.seam_merged =
        masked < prompt_ids.size() || !std::equal(prompt_ids.begin(), prompt_ids.end(), ids.begin());
  }
  return encoded;
}

}  // namespace

EncodedRow encode_text(RowColumns& row, const RowContext& context) {
  const std::string& name = context.columns[0];
  const std::string& text = row.string(name);
  // TRL adds the end-of-sequence token only to a column of this very name.
  const std::vector<int32_t> ids = tokenize(name == "text" ? with_eos(text, context) : text, context);
  return {ids, ids};
}

EncodedRow encode_prompt_completion(RowColumns& row, const RowContext& context) {
  const std::string& prompt = row.string("prompt");
  return encode_joined(prompt, row.string("completion"), context);
}

EncodedRow encode_plain_alpaca(RowColumns& row, const RowContext& context) {
  if (const Json* history = row.find_nested("history"); history != nullptr && !history->empty())
    throw InputError(
        "'history' needs a chat template, and the model has none; give one with chat_template_path");
  std::string prompt;
  if (const std::string_view system = row.optional_string("system"); !system.empty())
    prompt += fmt::format("{}\n\n", system);
  prompt += fmt::format("Instruction:\n{}\n\n", row.string("instruction"));
  if (const std::string_view input = row.optional_string("input"); !input.empty())
    prompt += fmt::format("Input:\n{}\n\n", input);
  return encode_joined(prompt + "Response:\n", row.string("output"), context);
}

EncodedRow encode_text_to_classify(RowColumns& row, const RowContext& context) {
  const std::string& first = row.string(context.columns[0]);
  std::optional<std::string_view> second;
  if (context.columns.size() > 1) {
    second = row.string(context.columns[1]);
  } else if (const std::string_view pair = row.optional_string("text_pair"); !pair.empty()) {
    second = pair;
  }
  Segments segments = context.tokenizer->encode_segments(first, second, context.longest());
  const int64_t model_types = context.request.classes->token_types;
  for (int32_t& type : segments.types) {
    if (model_types == 1) type = 0;
    if (type < model_types) continue;
    throw InputError(
        "the tokenizer gives token type {}, but the model has {} types; use the model's own tokenizer", type,
        model_types);
  }
  return {.ids = std::move(segments.ids),
          .token_types = std::move(segments.types),
          .truncated = segments.truncated};
}

}  // namespace troupe
