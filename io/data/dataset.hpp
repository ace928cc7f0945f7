// Reads a user's dataset into a TokenStore, checking every row on the way.
#pragma once

#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "config/problem_type.hpp"
#include "config/settings.hpp"
#include "io/data/batches/batch.hpp"
#include "io/data/batches/row_places.hpp"
#include "io/data/batches/token_store.hpp"
#include "io/data/data_source.hpp"
#include "io/data/files/data_files.hpp"

namespace troupe {

// The head of a sequence classifier.
struct Classes {
  std::vector<std::string> names;  // By id.
  int64_t token_types = 1;         // How many the model has embeddings for.
  bool labels_are_names = false;   // Otherwise the data's labels are ids.
  bool rename_head = false;        // The names are new, but stand for the classes of the model's head.
  ProblemType problem = ProblemType::single_label;
  bool lists_hold_ids = false;  // A list of numbers names a row's labels, and is not a mark for each label.
};

// All that decides a dataset's tokens, beside its files and the tokenizer's. Keep token_cache.cpp in step.
struct DatasetOptions {
  // Those of the sources, for messages.
  std::string name() const;

  std::vector<DataSource> sources;  // Their rows follow each other. There is none if rows are fed.
  int64_t mixture_seed = 0;
  Split split = Split::training;
  std::vector<uint64_t> held_out_rows;  // Sorted checksums of the rows that training must not have.
  int64_t held_out_length = std::numeric_limits<int64_t>::max();  // To which those rows were cut.
  std::string template_origin;  // The file that the model folder's chat template is a copy of, if any.
  int64_t vocabulary_size = 0;
  bool has_vision_tower = false;  // Then even a text's image is meant for the model.
  int64_t positions = 0;          // How many the model has embeddings for, or 0 for no limit.
  std::vector<int32_t> end_ids;   // What ends a text, besides the tokenizer's and the template's end tokens.
  int64_t max_length = 1024;
  bool max_length_is_context = false;  // If so, the user has not asked for rows to be cut.
  std::string text_field;              // If the user has named one.
  std::vector<std::string> columns;    // As dataset_columns gives them.
  std::vector<std::string> ignored_columns;
  bool completion_only_loss = true;
  bool assistant_only_loss = false;
  bool allow_dropped_content = false;
  // The run began in checkpoint format 1, and must be able to go on. Rows that are now left out keep their
  // places in its order, with no target, and no row is refused for what it would lose.
  bool continues_format_1 = false;
  std::optional<Classes> classes;  // Present if the model classifies rows.
  // The rows are to be predicted. A classifier's all get class 0. A language model's lose their answers, and
  // get one more token as their only target: the end of a turn, or else id 0.
  bool ignores_labels = false;
  std::optional<ProblemType>
      problem_type;  // If it is given or stored. Otherwise find_classes goes by the labels.

  Goal goal = Goal::sft;                     // The others read no `classes`. Dataset says what they store.
  std::optional<int64_t> max_prompt_length;  // For DPO, KTO and GRPO.
  int64_t max_completion_length = 0;         // For GRPO.
  RowRules scoring;                          // For a reward model: where it reads a row's score.
};

struct DatasetRequest : DatasetOptions {
  std::filesystem::path model_folder;  // Its tokenizer is needed only if a row has text.
  int threads = 1;
  // Each may be empty.
  std::function<void(int64_t bytes_done, int64_t bytes_total)> on_progress;
  std::function<void(const std::string& message)> on_warning;
  std::filesystem::path arrow_module;
};

// Why a row is not trained on, though it has tokens to predict.
enum class LeftOut { no, empty, held_out, unlearned, unlabelled, equal_sides, too_long };

// A row as the model sees it.
struct EncodedRow {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;       // One for each id, unshifted. A classifier's row has none.
  std::vector<int32_t> token_types;  // One for each id of a classifier's row.
  std::optional<int32_t> class_id;   // A classifier's row has one, which is 0 beside `values`.
  std::vector<float> values;         // One for each score, in regression and with several labels a row.
  std::optional<int32_t>
      end_id;  // If the template ends the row with another token than it ends answers with.
  LeftOut left_out = LeftOut::no;
  bool truncated = false;
  bool lacks_end = false;              // It has targets, and they do not finish with an end token.
  bool keeps_place = false;            // See continues_format_1.
  bool differs_from_format_1 = false;  // The fingerprint in such a checkpoint may be of other tokens.
  bool prompt_is_cut = false;          // To max_prompt_length.
  bool may_be_undesirable = false;     // It is to be imitated, though its label is a word such as "no".

  std::string note;                  // For the store.
  std::optional<bool> is_desirable;  // For KTO.
  std::optional<int64_t> scored;     // The token at which a reward model reads the score.
  // A pair's other side, if this is the chosen. `left_out` is then the whole pair's.
  std::vector<EncodedRow> rejected;

  const EncodedRow& last_side() const { return rejected.empty() ? *this : rejected[0]; }
  bool any_side(bool EncodedRow::*flag) const { return this->*flag || last_side().*flag; }
  std::vector<const EncodedRow*> sides() const;
  std::vector<EncodedRow*> sides();

  bool has_target() const {
    return class_id || count_targets(labels) > 0 || (!rejected.empty() && rejected[0].has_target());
  }
  bool is_stored() const { return keeps_place || (has_target() && left_out == LeftOut::no); }
  // One for the row or the pair, but one for each side under KTO, which takes pairs apart.
  std::vector<uint64_t> checksums(size_t most_tokens = -1) const;
};

// What one source added to the RowCounts.
struct SourceCounts {
  std::string name;
  std::string format;
  int64_t rows_in_files = 0;
  int64_t rows = 0;  // Those that its weight chose.
  int64_t tokens = 0;
  int64_t targets = 0;
};

// What reading a dataset found. Keep the list of fields in token_cache.cpp in step.
struct RowCounts {
  std::string format;  // What the rows were taken for, in words.
  int64_t rows = 0;
  int64_t tokens = 0;   // In the rows that are trained on.
  int64_t targets = 0;  // Likewise.
  int64_t truncated = 0;
  int64_t no_target = 0;
  int64_t left_out = 0;
  std::optional<int64_t> no_end_token;   // Absent for a classifier, and if the model names no end token.
  std::optional<std::string> objection;  // Why training would refuse the data.

  int64_t longest = 0;  // Tokens in a row.
  std::string longest_place;
  std::vector<int32_t> end_targets;     // The end tokens that are trained.
  std::vector<int32_t> added_targets;   // The tokenizer's other added tokens that are trained.
  std::optional<int32_t> eos_target;    // The tokenizer's EOS id, if it is trained.
  std::vector<uint64_t> row_checksums;  // Of a held-out set, sorted.
  bool differs_from_format_1 = false;
  std::vector<SourceCounts> sources;

  // Whether the rows are other than all those of one source.
  bool is_of_mixture() const { return sources.size() > 1 || rows < sources.at(0).rows_in_files; }

  // "3 truncated, 0 with no target, 3 with no end token"
  std::string faults() const;
};

// The options that the settings decide, which leaves the sources. `context` is the longest row that the model
// takes.
DatasetOptions options_for(const Settings& settings, Split split, int64_t context);

// What the store has for each of the user's rows, by the goal. An answer is a row's last tokens and all of
// its labels, and follows at least one token of prompt.
// - dpo: two rows, the chosen and then the rejected, with the same prompt. Each has an answer. If the sides
//   share no token, each one's first token is its prompt, and these differ; so also for a reward model.
// - reward: likewise, where the prompt is what both sides begin with, if the model scores the last token.
//   Both scored tokens are then the prompt's last or later, and only one side need have an answer. Otherwise
//   the prompt is the first token. The chosen side's note is {"margin": number}, or empty.
// - kto: one row with an answer, and the note {"label": truth, "rest": [ids]}. `rest` is what was cut from
//   the answer, as far as max_length tokens of the answer reach. A pair gives two rows, the chosen first.
// - grpo: the prompt and one more token as its answer, as with `ignores_labels`. The note is an object of all
//   columns, as reward functions get them, with the prompt under "prompt".
// `places` has an entry for each row of the store.
struct Dataset {
  TokenStore store;
  RowCounts counts;
  RowPlaces places;
};

// Writes the store into an empty file. It has at least one row with a target, or this throws InputError with
// file:line.
Dataset read_dataset(const DatasetRequest& request, File file);

// Shows every row to `visit` in order, with or without a target, and stores nothing.
using RowVisitor = std::function<void(const Record& record, const EncodedRow& row)>;
RowCounts scan_dataset(const DatasetRequest& request, const RowVisitor& visit);

// The classes of a classifier for this training data, given config.json's id2label. A head that is to be kept
// must cover the data's labels. Token types are left to the caller. Throws InputError with file:line.
Classes find_classes(const DatasetRequest& request, const std::vector<std::string>& model_labels,
                     bool model_has_head);

}  // namespace troupe
