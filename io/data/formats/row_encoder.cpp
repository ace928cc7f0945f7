#include "io/data/formats/row_encoder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "io/chat/chat_template.hpp"
#include "io/data/formats/answer_layout.hpp"
#include "io/data/formats/class_labels.hpp"
#include "io/data/formats/end_tokens.hpp"
#include "io/data/formats/format_choice.hpp"
#include "io/data/formats/row_marks.hpp"
#include "io/data/formats/value_labels.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {

using tokenizer::excerpt;

struct RowEncoder::State {
  const DatasetRequest& request;
  const DataSource source;
  const ColumnChoice columns = ColumnChoice::of(request, source);
  const FormatChoice choice{request, columns.names};
  std::vector<int32_t> end_ids = request.end_ids;
  const RowFormat* format = nullptr;
  std::optional<ClassIds> class_ids;
  std::optional<Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat;
  std::optional<int32_t> turn_end;

  RowContext context(bool is_from_format_1 = false) const {
    return {request,
            format->needed,
            tokenizer ? &*tokenizer : nullptr,
            chat ? &*chat : nullptr,
            end_ids,
            turn_end.has_value(),
            is_from_format_1};
  }

  void choose_format(RowColumns& row) {
    format = &choice.of(row);
    const bool has_masks = format->encode == encode_ids &&
                           (row.find("assistant_masks") != nullptr || row.find("assistant_mask") != nullptr);
    if (request.goal == Goal::sft && request.assistant_only_loss && format->content != RowContent::chat &&
        !has_masks) {
      throw InputError(
          "assistant_only_loss needs conversations, but the rows are read as {}; turn it off, or give "
          "'messages'",
          format->words);
    }
    if (format->content == RowContent::ids) return;
    tokenizer.emplace(request.model_folder);
    if (const std::optional<int32_t> eos = eos_id(*tokenizer)) end_ids.push_back(*eos);
    if (format->content != RowContent::chat) return;
    chat.emplace(request.model_folder, tokenizer->special_tokens(), request.template_origin);
    turn_end = turn_end_id(*chat, *tokenizer);
    if (turn_end) end_ids.push_back(*turn_end);
  }

  void check_tokenized(const std::vector<int32_t>& ids) const {
    for (const int32_t id : ids) {
      if (id < request.vocabulary_size) continue;
      throw InputError(
          "the tokenizer gives id {} for '{}', but the model's vocabulary size is {}; use the model's own "
          "tokenizer, or set resize_token_embeddings",
          id, excerpt(tokenizer->token_text(id)), request.vocabulary_size);
    }
  }

  void truncate(EncodedRow& row) const {
    const int64_t longest = tokenizer ? context().longest() : request.max_length;
    for (std::vector<int32_t>* column : {&row.ids, &row.labels, &row.token_types}) {
      if (std::ssize(*column) <= longest) continue;
      column->resize(longest);
      row.truncated = true;
    }
    if (request.positions > 0 && std::ssize(row.ids) > request.positions) {
      throw InputError(
          "the row has {0} tokens, but the model has {1} positions; set max_length to {1} or less",
          row.ids.size(), request.positions);
    }
  }

  // A prompt is never cut unasked, since it would then ask something else.
  EncodedRow as_prompt(std::vector<int32_t> ids) const {
    if (ids.empty()) throw InputError("the row has no prompt to complete; fix or remove it");
    if (std::ssize(ids) >= context().longest())
      throw InputError("the prompt leaves no room within {} tokens; shorten it{}{}", context().longest(),
                       request.goal == Goal::grpo ? ", or cut it with max_prompt_length" : "",
                       request.max_length_is_context ? "" : ", or raise max_length");
    std::vector<int32_t> labels(ids.size(), ignored_label);
    labels.push_back(ids.emplace_back(turn_end.value_or(0)));
    if (tokenizer) check_tokenized(ids);
    return {std::move(ids), std::move(labels)};
  }

  void fit_prompt(EncodedRow& row) const {
    cut_prompt(row, std::ssize(row.ids), request);
    const int64_t tokens = std::ssize(row.ids);
    EncodedRow prompt = as_prompt(std::move(row.ids));
    if (request.positions > 0 && tokens + request.max_completion_length > request.positions) {
      throw InputError(
          "the prompt's {} tokens and max_completion_length {} exceed the model's {} positions; lower "
          "max_completion_length, shorten the prompt, or cut it with max_prompt_length",
          tokens, request.max_completion_length, request.positions);
    }
    row.ids = std::move(prompt.ids);
    row.labels = std::move(prompt.labels);
  }

  void fit_answers(EncodedRow& encoded, RowColumns& row) const {
    for (const EncodedRow* side : encoded.sides()) {
      if (side->ids.empty())
        throw InputError("an answer and its prompt have no token; fix or remove the row");
      if (tokenizer) check_tokenized(side->ids);
    }
    if (request.goal == Goal::reward) return lay_out_scored_pair(encoded, read_margin(row), context());
    lay_out_answers(encoded, context());
    for (EncodedRow* side : encoded.sides()) side->lacks_end = lacks_end(*side);
  }

  bool lacks_end(const EncodedRow& row) const {
    return !end_ids.empty() && (!row.end_id || row.truncated) && lacks_end(row.labels);
  }

  // Chat templates put white space after the end token. Without a tokenizer, any one token may be that.
  bool lacks_end(const std::vector<int32_t>& labels) const {
    int64_t passed = 0;
    for (int64_t i = std::ssize(labels) - 1; i > 0; --i) {
      if (labels[i] == ignored_label) continue;
      if (std::ranges::count(end_ids, labels[i]) > 0) return false;
      ++passed;
      if (tokenizer ? !without_spaces_around(tokenizer->decode_continuation({&labels[i], 1})).empty()
                    : passed > 1)
        break;
    }
    return passed > 0;
  }

  bool is_held_out(const Record& record, RowColumns& row) const {
    if (request.split != Split::training || source.is_test_split) return false;
    // Only a run from format 1 reads a folder's held-out files at all.
    return is_marked_held_out(row) ||
           (request.continues_format_1 && !source.files.empty() && *record.file != source.name &&
            names_held_out_split(record.file->filename().string()));
  }

  bool is_among_held_out(const EncodedRow& row) const {
    return !request.held_out_rows.empty() &&
           std::ranges::any_of(row.checksums(request.held_out_length), [&](uint64_t checksum) {
             return std::ranges::binary_search(request.held_out_rows, checksum);
           });
  }

  // A classifier's row cannot do without its target, so it stays as it was.
  static void keep_place(EncodedRow& row) {
    row.keeps_place = row.has_target() || row.left_out == LeftOut::unlearned;
    row.differs_from_format_1 = true;
    if (row.class_id) row.left_out = LeftOut::no;
    std::ranges::fill(row.labels, ignored_label);
  }

  void add_label(EncodedRow& encoded, RowColumns& row, const Record& record) const {
    const Classes& classes = *request.classes;
    const bool has_class = classes.problem == ProblemType::single_label;
    encoded.class_id = has_class && !request.ignores_labels ? class_ids->of(row, record) : 0;
    if (has_class) return;
    encoded.values = request.ignores_labels ? std::vector<float>(classes.names.size())
                                            : values_of(row, classes, *class_ids);
  }

  EncodedRow encode(const Record& record, bool is_from_format_1) const {
    RowColumns row(record.json, columns);
    const bool is_note = is_held_out(record, row);
    // Such a row need not be sound: a test set may lack its answers.
    if (is_note && !is_from_format_1) return {.left_out = LeftOut::held_out};
    if (class_ids && !request.ignores_labels && is_unlabelled(row, record))
      return {.left_out = LeftOut::unlabelled};
    if (request.has_vision_tower || request.goal == Goal::grpo) check_no_media(row, *format);
    // Under GRPO, the reward functions decide what the other columns mean.
    if (!is_from_format_1 && !request.ignores_labels && request.goal != Goal::grpo)
      check_marks(row, *format, request);
    EncodedRow encoded = format->encode(row, context(is_from_format_1));
    if (request.goal != Goal::sft) {
      request.goal == Goal::grpo ? fit_prompt(encoded) : fit_answers(encoded, row);
      if (is_among_held_out(encoded)) encoded.left_out = LeftOut::held_out;
      return encoded;
    }
    if (request.ignores_labels && !class_ids) return as_prompt(std::move(encoded.ids));
    if (tokenizer) check_tokenized(encoded.ids);
    truncate(encoded);
    encoded.lacks_end = lacks_end(encoded);
    encoded.may_be_undesirable = !class_ids && may_be_undesirable(row, *format);
    if (class_ids) {
      if (encoded.ids.empty()) throw InputError("the row has no token to classify; fix or remove it");
      add_label(encoded, row, record);
    }
    if (is_note || is_among_held_out(encoded)) encoded.left_out = LeftOut::held_out;
    if (tokenizer && tokenizer->adds_bos_by_config()) encoded.differs_from_format_1 = true;
    if (is_from_format_1 && encoded.left_out != LeftOut::no) keep_place(encoded);
    return encoded;
  }
};

RowEncoder::RowEncoder(const DatasetRequest& request, const DataSource& source)
    : state_(new State{request, source}) {
  if (request.classes) state_->class_ids.emplace(*request.classes, request.continues_format_1);
}

RowEncoder::~RowEncoder() = default;

const ColumnChoice& RowEncoder::columns() const { return state_->columns; }

void RowEncoder::choose_format(const Record& first) {
  at_place_of(first, [&] {
    RowColumns row(first.json, state_->columns);
    state_->choose_format(row);
  });
}

EncodedRow RowEncoder::encode(const Record& record, bool has_taken) const {
  return at_place_of(record,
                     [&] { return state_->encode(record, has_taken || state_->request.continues_format_1); });
}

std::string RowEncoder::format() const { return state_->format->words; }

bool RowEncoder::knows_end_token() const {
  const Goal goal = state_->request.goal;
  return !state_->class_ids && goal != Goal::reward && goal != Goal::grpo && !state_->end_ids.empty();
}

bool RowEncoder::has_tokenizer() const { return state_->tokenizer.has_value(); }

std::vector<std::string> RowEncoder::columns_read() const {
  if (state_->request.goal == Goal::grpo) return {};
  std::vector<std::string> names = marking_columns();
  if (state_->format->needed[0] == "chosen") names.insert(names.end(), {"question", "query", "problem"});
  for (const std::vector<std::string>* some : {&state_->format->needed, &state_->format->optional})
    names.insert(names.end(), some->begin(), some->end());
  return names;
}

void RowEncoder::name_special_targets(const std::vector<bool>& is_target, RowCounts& counts) const {
  const Goal goal = state_->request.goal;
  if (goal == Goal::reward) counts.end_targets.clear();
  if (state_->class_ids || goal == Goal::reward) return;
  const std::optional<Tokenizer>& tokenizer = state_->tokenizer;
  const std::filesystem::path& folder = state_->request.model_folder;
  // Rows of text or ids may have been through the template already.
  const EndTokens ends = tokenizer ? end_tokens_in(folder, *tokenizer) : end_tokens_in(folder);
  const std::vector<int32_t> from_rows = std::exchange(counts.end_targets, {});
  for (int32_t id = 0; id < std::ssize(is_target); ++id) {
    if (!is_target[id]) continue;
    if (id == ends.eos) counts.eos_target = id;
    if (id == ends.eos || id == ends.turn_end || std::ranges::count(from_rows, id) > 0) {
      counts.end_targets.push_back(id);
    } else if (goal != Goal::grpo && tokenizer && tokenizer->is_added(id)) {
      counts.added_targets.push_back(id);
    }
  }
}

}  // namespace troupe
