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

EncodedRow encode_joined(const std::string& prompt, const std::string& completion,
                         const RowContext& context) {
  const std::vector<int32_t> ids = context.tokenizer->encode(prompt + with_eos(completion, context));
  EncodedRow encoded{ids, ids};
  if (context.request.completion_only_loss) {
    const std::vector<int32_t> prompt_ids = context.tokenizer->encode(prompt);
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
  const std::vector<int32_t> ids = context.tokenizer->encode(name == "text" ? with_eos(text, context) : text);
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

}  // namespace troupe
