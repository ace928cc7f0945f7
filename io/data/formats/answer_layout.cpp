#include "io/data/formats/answer_layout.hpp"

#include <algorithm>

namespace troupe {
namespace {

int64_t tokens_in_common(const EncodedRow& pair) {
  return std::ranges::mismatch(pair.ids, pair.last_side().ids).in1 - pair.ids.begin();
}

int64_t masked_tokens(const EncodedRow& side) { return std::ranges::count(side.labels, ignored_label); }

// Nothing predicts the first token, so it belongs to the prompt.
void label_after(EncodedRow& side, int64_t prompt) {
  side.labels = side.ids;
  std::fill_n(side.labels.begin(), std::clamp<int64_t>(prompt, 1, std::ssize(side.ids)), ignored_label);
}

void cut_answer(EncodedRow& side, int64_t whole_prompt, const RowContext& context) {
  const int64_t prompt = std::max<int64_t>(cut_prompt(side, whole_prompt, context.request), 1);
  const int64_t kept = std::min(std::ssize(side.ids), context.longest());
  if (side.is_desirable) {
    const Range rest{kept, std::min(std::ssize(side.ids), prompt + context.longest())};
    side.note = Json{{"label", *side.is_desirable},
                     {"rest", std::vector(side.ids.begin() + rest.begin, side.ids.begin() + rest.end)}}
                    .dump();
  }
  side.truncated = kept < std::ssize(side.ids);
  side.ids.resize(kept);
  label_after(side, prompt);
}

}  // namespace

int64_t cut_prompt(EncodedRow& side, int64_t prompt, const DatasetOptions& options) {
  const int64_t excess = prompt - options.max_prompt_length.value_or(prompt);
  if (excess <= 0) return prompt;
  side.ids.erase(side.ids.begin(), side.ids.begin() + excess);
  side.prompt_is_cut = true;
  return prompt - excess;
}

void lay_out_answers(EncodedRow& row, const RowContext& context) {
  const int64_t shared =
      std::min({masked_tokens(row), masked_tokens(row.last_side()), tokens_in_common(row)});
  const bool are_equal = row.ids == row.last_side().ids;
  bool has_answers = true;
  for (EncodedRow* side : row.sides()) {
    cut_answer(*side, context.request.goal == Goal::dpo ? shared : masked_tokens(*side), context);
    has_answers = has_answers && count_targets(side->labels) > 0;
  }
  if (!row.rejected.empty() && (are_equal || (has_answers && row.ids == row.last_side().ids))) {
    row.left_out = LeftOut::equal_sides;
  } else if (!has_answers) {
    for (EncodedRow* side : row.sides()) std::ranges::fill(side->labels, ignored_label);
  }
}

void lay_out_scored_pair(EncodedRow& pair, std::optional<double> margin, const RowContext& context) {
  const RowRules& rules = context.request.scoring;
  for (EncodedRow* side : pair.sides()) {
    side->scored = scored_position(rules, side->ids);
    side->truncated = std::ssize(side->ids) > context.longest();
  }
  // How many tokens each side's score depends on.
  const auto read = [&](const EncodedRow& side) {
    return rules.scores_last_token ? *side.scored + 1 : std::ssize(side.ids);
  };
  const int64_t shared = tokens_in_common(pair);
  const EncodedRow& rejected = pair.last_side();
  const int64_t prompt = std::min({shared, *pair.scored + 1, *rejected.scored + 1});
  for (EncodedRow* side : pair.sides()) label_after(*side, prompt);
  if (margin) pair.note = Json{{"margin", *margin}}.dump();
  if (pair.any_side(&EncodedRow::truncated)) {
    pair.left_out = LeftOut::too_long;
  } else if (read(pair) == read(rejected) && shared >= read(pair)) {
    pair.left_out = LeftOut::equal_sides;
  }
}

}  // namespace troupe
