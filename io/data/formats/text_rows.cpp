// Rows of plain text, which go through no chat template.
#include <algorithm>

#include "io/data/formats/row_formats.hpp"
#include "io/tokenizer/tokenizer.hpp"

namespace troupe {
namespace {

std::string with_eos(std::string_view text, const RowContext& context) {
  std::string ended(context.enough_of(text));
  if (!ended.ends_with(context.eos_token())) ended += context.eos_token();
  return ended;
}

// Text that has been through a chat template may already start with the token that the tokenizer adds.
std::vector<int32_t> tokenize(std::string_view text, const RowContext& context) {
  std::vector<int32_t> ids = context.tokenizer->encode(text);
  if (ids.size() < 2 || ids[0] != ids[1]) return ids;
  const std::vector<int32_t> added = context.tokenizer->encode("");
  if (!added.empty() && added[0] == ids[0]) ids.erase(ids.begin());
  return ids;
}

// check_marks refuses the other column, if it holds something else.
std::string_view first_text_in(RowColumns& row, std::string_view name, std::string_view other_name) {
  const std::string_view text = row.optional_string(name);
  const Json* other = text.empty() ? row.find(other_name) : nullptr;
  return other != nullptr && other->is_string() ? std::string_view(other->get_ref<const std::string&>())
                                                : text;
}

// A token that spans the prompt's end is trained, since it holds the start of the answer.
EncodedRow encode_joined(RowColumns& row, std::string prompt, std::string_view completion,
                         const RowContext& context) {
  const std::string_view system = context.enough_of(system_prompt_of(row));
  if (!is_blank(system) && !prompt.starts_with(system)) prompt.insert(0, fmt::format("{}\n\n", system));
  if (context.request.ignores_labels) return {.ids = tokenize(prompt, context)};
  const std::vector<int32_t> ids = tokenize(prompt + with_eos(completion, context), context);
  EncodedRow encoded{.ids = ids,
                     .labels = ids,
                     .left_out = is_blank(completion) ? LeftOut::empty : LeftOut::no,
                     .differs_from_format_1 = (!system.empty() && context.columns[0] != "instruction") ||
                                              row.find("context") != nullptr};
  if (context.request.completion_only_loss) {
    const std::vector<int32_t> prompt_ids = tokenize(prompt, context);
    const auto unshared = std::ranges::mismatch(prompt_ids, ids).in1;
    std::fill_n(encoded.labels.begin(), unshared - prompt_ids.begin(), ignored_label);
    encoded.differs_from_format_1 |= unshared != prompt_ids.end();
  }
  return encoded;
}

}  // namespace

std::string_view RowContext::enough_of(std::string_view text) const {
  return tokenizer->enough_of(text, longest());
}

const std::string& RowContext::eos_token() const {
  if (tokenizer->eos_token()) return *tokenizer->eos_token();
  throw InputError(
      "the row needs an end-of-sequence token, and the tokenizer in {} names none; set eos_token",
      request.model_folder.string());
}

std::string_view system_prompt_of(RowColumns& row) { return first_text_in(row, "system", "system_prompt"); }

std::string_view alpaca_input_of(RowColumns& row) { return first_text_in(row, "input", "context"); }

EncodedRow encode_text(RowColumns& row, const RowContext& context) {
  const std::string& name = context.columns[0];
  const std::string& text = row.string(name);
  if (context.request.ignores_labels) return {.ids = tokenize(context.enough_of(text), context)};
  const std::vector<int32_t> ids = tokenize(with_eos(text, context), context);
  // Format 1 gave another column no end token, so its order lacks the rows that have no other target.
  if (context.is_from_format_1 && name != "text" && ids.size() <= 2)
    return {.ids = {ids[0]}, .labels = {ids[0]}};
  const bool wins = row.find("completion") != nullptr || row.find("messages") != nullptr ||
                    row.find("conversations") != nullptr;
  return {.ids = ids,
          .labels = ids,
          .left_out = is_blank(text) ? LeftOut::empty : LeftOut::no,
          .differs_from_format_1 = name != "text" || (wins && !context.request.text_field.empty())};
}

EncodedRow encode_prompt_completion(RowColumns& row, const RowContext& context) {
  const std::string_view prompt = context.enough_of(row.string("prompt"));
  return encode_joined(row, std::string(prompt), context.answer_in(row, "completion"), context);
}

EncodedRow encode_plain_alpaca(RowColumns& row, const RowContext& context) {
  std::string prompt = fmt::format("Instruction:\n{}\n\n", context.enough_of(row.string("instruction")));
  if (const std::string_view input = alpaca_input_of(row); !input.empty())
    prompt += fmt::format("Input:\n{}\n\n", context.enough_of(input));
  return encode_joined(row, prompt + "Response:\n", context.answer_in(row, "output"), context);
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
