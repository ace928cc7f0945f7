// Rows of plain text, which go through no chat template.
#include <algorithm>

#include "io/data/formats/row_formats.hpp"
#include "io/tokenizer/tokenizer.hpp"

namespace troupe {
namespace {

// check_marks refuses the other column, if it holds something else.
std::string_view first_text_in(RowColumns& row, std::string_view name, std::string_view other_name) {
  const std::string_view text = row.optional_string(name);
  const Json* other = text.empty() ? row.find(other_name) : nullptr;
  return other != nullptr && other->is_string() ? std::string_view(other->get_ref<const std::string&>())
                                                : text;
}

// A token that spans the prompt's end is trained, since it holds the start of the answer.
EncodedRow encode_joined(RowColumns& row, std::string_view answer_column, const RowContext& context) {
  const std::string prompt = plain_prompt_of(row, context);
  const std::string_view completion = context.answer_in(row, answer_column);
  if (context.request.ignores_labels) return {.ids = context.tokenize(prompt)};
  const std::vector<int32_t> ids = context.tokenize(prompt + context.with_eos(completion));
  EncodedRow encoded{
      .ids = ids,
      .labels = ids,
      .left_out = is_blank(completion) ? LeftOut::empty : LeftOut::no,
      .differs_from_format_1 = (!system_prompt_of(row).empty() && context.columns[0] != "instruction") ||
                               row.find("context") != nullptr};
  if (context.request.completion_only_loss) {
    const std::vector<int32_t> prompt_ids = context.tokenize(prompt);
    const auto unshared = std::ranges::mismatch(prompt_ids, ids).in1;
    std::fill_n(encoded.labels.begin(), unshared - prompt_ids.begin(), ignored_label);
    encoded.differs_from_format_1 |= unshared != prompt_ids.end();
  }
  return encoded;
}

}  // namespace

std::string_view RowContext::enough_of(std::string_view text) const {
  // It is a prompt's end that max_prompt_length keeps, and KTO notes what it cuts from an answer.
  if (request.max_prompt_length && request.goal != Goal::sft && request.goal != Goal::reward) return text;
  return tokenizer->enough_of(text, request.goal == Goal::kto ? 2 * longest() : longest());
}

std::string RowContext::with_eos(std::string_view text) const {
  std::string ended(enough_of(text));
  if (!ended.ends_with(eos_token())) ended += eos_token();
  return ended;
}

// Text that has been through a chat template may already start with the token that the tokenizer adds.
std::vector<int32_t> RowContext::tokenize(std::string_view text) const {
  std::vector<int32_t> ids = tokenizer->encode(text);
  if (ids.size() < 2 || ids[0] != ids[1]) return ids;
  const std::vector<int32_t> added = tokenizer->encode("");
  if (!added.empty() && added[0] == ids[0]) ids.erase(ids.begin());
  return ids;
}

const std::string& RowContext::eos_token() const {
  if (tokenizer->eos_token()) return *tokenizer->eos_token();
  throw InputError(
      "the row needs an end-of-sequence token, and the tokenizer in {} names none; set eos_token",
      request.model_folder.string());
}

std::string_view system_prompt_of(RowColumns& row) { return first_text_in(row, "system", "system_prompt"); }

std::string_view alpaca_input_of(RowColumns& row) { return first_text_in(row, "input", "context"); }

std::string with_system_prompt(RowColumns& row, std::string text, const RowContext& context) {
  const std::string_view system = context.enough_of(system_prompt_of(row));
  if (!is_blank(system) && !text.starts_with(system)) text.insert(0, fmt::format("{}\n\n", system));
  return text;
}

std::string plain_prompt_of(RowColumns& row, const RowContext& context) {
  const std::string_view text = context.enough_of(row.string(context.columns[0]));
  if (context.columns[0] != "instruction") return with_system_prompt(row, std::string(text), context);
  std::string prompt = fmt::format("Instruction:\n{}\n\n", text);
  if (const std::string_view input = alpaca_input_of(row); !input.empty())
    prompt += fmt::format("Input:\n{}\n\n", context.enough_of(input));
  return with_system_prompt(row, prompt + "Response:\n", context);
}

EncodedRow encode_text(RowColumns& row, const RowContext& context) {
  const std::string& name = context.columns[0];
  const std::string& text = row.string(name);
  if (context.request.ignores_labels) return {.ids = context.tokenize(context.enough_of(text))};
  const std::vector<int32_t> ids = context.tokenize(context.with_eos(text));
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
  return encode_joined(row, "completion", context);
}

EncodedRow encode_plain_alpaca(RowColumns& row, const RowContext& context) {
  return encode_joined(row, "output", context);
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
