#include "io/data/dataset.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <exception>
#include <map>

#include "config/data_sets.hpp"
#include "core/cpu/thread_pool.hpp"
#include "core/error.hpp"
#include "io/checksum.hpp"
#include "io/data/formats/row_encoder.hpp"
#include "io/data/formats/row_formats.hpp"

namespace troupe {
namespace {

// Long enough that threads seldom wait for each other at the end of a round.
constexpr size_t round_bytes_per_thread = 1 << 19;

// One record on its way to the store. Its error waits here until every earlier record has passed.
struct Task {
  Record record;
  EncodedRow row;
  std::exception_ptr error;
};

// The rows that share a fault which is worth one warning.
struct Tally {
  int64_t rows = 0;
  std::string first_place;

  void add(const Record& record) {
    if (rows++ == 0) first_place = record.place();
  }
};

// They follow "rows that".
std::string words_for(LeftOut reason, int64_t longest) {
  if (reason == LeftOut::too_long) return fmt::format("have a side of more than {} tokens", longest);
  if (reason == LeftOut::equal_sides)
    return "have the same tokens on both sides, as far as the model reads them, and so show no preference";
  if (reason == LeftOut::empty) return "have an empty text or answer, which would teach stopping at once";
  if (reason == LeftOut::held_out) return "are held out, by eval_dataset_name or their 'split' column";
  if (reason == LeftOut::unlabelled) return "have the label -1, which in a ClassLabel column means none";
  return "mark each of their answers as not to be learned";
}

// Works in rounds: one thread reads records, all threads encode them, and one passes them on in order.
class Conversion {
 public:
  Conversion(const DatasetRequest& request, const RowVisitor& visit)
      : request_(request), visit_(visit), pool_(request.threads), is_target_(request.vocabulary_size) {}

  RowCounts run() && {
    for (const DataSource& source : request_.sources) bytes_total_ += bytes_of(source);
    for (const DataSource& source : request_.sources) add(source);
    if (counts_.rows == 0) {
      throw InputError(
          "the mixture has no rows, as each weight takes less than one row of {}; raise a weight",
          request_.name());
    }
    counts_.format = formats();
    counts_.no_target = dropped_.rows;
    if (!namer_->knows_end_token()) counts_.no_end_token.reset();
    namer_->name_special_targets(is_target_, counts_);
    std::ranges::sort(counts_.row_checksums);
    counts_.objection = objection();
    if (!counts_.objection && request_.on_warning) warn();
    return std::move(counts_);
  }

 private:
  static int64_t bytes_of(const DataSource& source) {
    int64_t bytes = 0;
    for (const std::filesystem::path& file : source.files) bytes += File(file, File::Mode::read).size();
    return bytes;
  }

  void add(const DataSource& source) {
    auto encoder = std::make_unique<RowEncoder>(request_, source);
    SourceRecords records(request_, source, encoder->columns());
    encoder->choose_format(records.first());
    records.read_only(encoder->columns_read());
    const SourceCounts before{.rows = counts_.rows, .tokens = counts_.tokens, .targets = counts_.targets};
    for (std::vector<Task> tasks = read_round(records); !tasks.empty(); tasks = read_round(records)) {
      encode(*encoder, tasks);
      for (const Task& task : tasks) pass_on(task);
      if (request_.on_progress) request_.on_progress(bytes_before_ + records.bytes_done(), bytes_total_);
    }
    bytes_before_ += bytes_of(source);
    counts_.sources.push_back({source.name, encoder->format(), records.rows_passed(),
                               counts_.rows - before.rows, counts_.tokens - before.tokens,
                               counts_.targets - before.targets});
    if (!namer_ || !namer_->has_tokenizer()) namer_ = std::move(encoder);
  }

  std::string formats() const {
    std::vector<std::string> words;
    for (const SourceCounts& source : counts_.sources) {
      if (std::ranges::count(words, source.format) == 0) words.push_back(source.format);
    }
    return fmt::format("{}", fmt::join(words, "; "));
  }

  std::vector<Task> read_round(SourceRecords& records) {
    std::vector<Task> tasks;
    const size_t threads = pool_.threads();
    try {
      for (size_t bytes = 0; bytes < threads * round_bytes_per_thread || tasks.size() < threads;) {
        std::optional<Record> record = records.next();
        if (!record) break;
        bytes += record->json.size() + sizeof(Task);
        tasks.push_back({std::move(*record)});
      }
    } catch (const InputError&) {
      tasks.push_back({.error = std::current_exception()});
    }
    return tasks;
  }

  void encode(const RowEncoder& encoder, std::vector<Task>& tasks) {
    pool_.for_each(std::ssize(tasks), [&](int64_t index) {
      Task& task = tasks[index];
      if (task.error) return;
      try {
        task.row = encoder.encode(task.record);
      } catch (const InputError&) {
        task.error = std::current_exception();
      }
    });
  }

  void pass_on(const Task& task) {
    if (task.error) std::rethrow_exception(task.error);
    const EncodedRow& row = task.row;
    const bool is_truncated = row.any_side(&EncodedRow::truncated);
    ++counts_.rows;
    counts_.differs_from_format_1 |= row.differs_from_format_1;
    if (row.left_out != LeftOut::no) {
      ++counts_.left_out;
      if (is_truncated && (row.left_out == LeftOut::too_long || row.left_out == LeftOut::equal_sides))
        cut_.add(task.record);
      left_out_[row.left_out].add(task.record);
      return visit_(task.record, row);
    }
    if (is_truncated || row.any_side(&EncodedRow::prompt_is_cut)) ++counts_.truncated;
    if (row.may_be_undesirable) doubtful_.add(task.record);
    if (is_truncated) cut_.add(task.record);
    if (row.any_side(&EncodedRow::lacks_end)) ++*counts_.no_end_token;
    if (row.has_target()) {
      for (const EncodedRow* side : row.sides()) count_trained(task.record, *side);
      if (request_.split == Split::held_out)
        std::ranges::copy(row.checksums(), std::back_inserter(counts_.row_checksums));
    } else {
      dropped_.add(task.record);
      if (is_truncated) ++dropped_after_truncation_;
    }
    visit_(task.record, row);
  }

  void count_trained(const Record& record, const EncodedRow& row) {
    counts_.tokens += std::ssize(row.ids) - (request_.goal == Goal::grpo ? 1 : 0);
    counts_.targets += row.class_id || row.scored ? 1 : count_targets(row.labels);
    if (std::ssize(row.ids) > counts_.longest) {
      counts_.longest = std::ssize(row.ids);
      counts_.longest_place = record.place();
    }
    for (size_t i = 1; i < row.labels.size(); ++i) {
      if (row.labels[i] != ignored_label) is_target_[row.labels[i]] = true;
    }
    if (row.end_id && std::ranges::count(counts_.end_targets, *row.end_id) == 0)
      counts_.end_targets.push_back(*row.end_id);
  }

  int64_t longest() const { return RowContext{request_}.longest(); }

  std::optional<std::string> objection() const {
    if (dropped_.rows == counts_.rows) {
      return fmt::format("{}: this row has no token to predict, and neither has any other ({} in all); {}",
                         dropped_.first_place, counts_.rows, advice_on_targets());
    }
    if (counts_.targets == 0) {
      const auto& [reason, tally] = *left_out_.begin();
      return fmt::format("{}: this row is left out, like all {} that {}, and none remains; give other rows{}",
                         tally.first_place, tally.rows, words_for(reason, longest()),
                         cut_.rows > 0 && !is_cut_by_model() ? ", or raise max_length" : "");
    }
    // A classifier can judge by a text's start.
    if (!request_.max_length_is_context || request_.classes || cut_.rows * 10 <= counts_.rows)
      return std::nullopt;
    if (request_.goal == Goal::reward) {
      return fmt::format(
          "{0}: this pair is longer than the model's context of {1} tokens, as {2} of {3} are, so it would "
          "be left out; shorten such pairs, or pass --max_length {1} to go on without them",
          cut_.first_place, request_.max_length, cut_.rows, counts_.rows);
    }
    return fmt::format(
        "{0}: this row is longer than the model's context of {1} tokens, as {2} of {3} are, so it would lose "
        "its end; split such rows, or pass --max_length {1} to cut them",
        cut_.first_place, request_.max_length, cut_.rows, counts_.rows);
  }

  bool is_cut_by_model() const {
    return request_.max_length_is_context ||
           (request_.positions > 0 && request_.positions <= request_.max_length);
  }

  std::string advice_on_targets() const {
    if (dropped_after_truncation_ == 0) {
      if (request_.goal != Goal::sft) return "an answer needs a token that is not its row's first";
      return request_.assistant_only_loss ? "with assistant_only_loss, a row needs an assistant's turn"
                                          : "a row needs a label other than -100 after its first token";
    }
    if (is_cut_by_model()) {
      return fmt::format("the model's {} positions cut {} of them short, so shorten their prompts",
                         request_.positions > 0 ? request_.positions : request_.max_length,
                         dropped_after_truncation_);
    }
    return fmt::format("max_length {} cut {} of them short, so raise it", request_.max_length,
                       dropped_after_truncation_);
  }

  void warn() const {
    if (dropped_.rows > 0) {
      request_.on_warning(
          fmt::format("dropped {} of {} rows that have no token to predict, the first at {}; {}",
                      dropped_.rows, counts_.rows, dropped_.first_place, advice_on_targets()));
    }
    for (const auto& [reason, tally] : left_out_) {
      request_.on_warning(fmt::format("left out {} of {} rows that {}, the first at {}", tally.rows,
                                      counts_.rows, words_for(reason, longest()), tally.first_place));
    }
    if (doubtful_.rows > 0) {
      request_.on_warning(fmt::format(
          "{} of {} rows have a label such as \"no\" or \"bad\", the first at {}, and are imitated like the "
          "rest; if it marks a bad answer, use `troupe kto`, and otherwise pass --dataset_ignore_columns "
          "label",
          doubtful_.rows, counts_.rows, doubtful_.first_place));
    }
    if (request_.max_length_is_context && cut_.rows > 0 && request_.goal != Goal::reward) {
      request_.on_warning(
          fmt::format("cut {} of {} rows to the model's context of {} tokens, the first at {}", cut_.rows,
                      counts_.rows, request_.max_length, cut_.first_place));
    }
    for (const SourceCounts& source : counts_.sources) {
      if (source.rows == 0)
        request_.on_warning(
            fmt::format("the weight of {} takes none of its {} rows", source.name, source.rows_in_files));
    }
  }

  const DatasetRequest& request_;
  const RowVisitor& visit_;
  std::unique_ptr<RowEncoder> namer_;  // Of the special tokens: a source's that has a tokenizer, if any has.
  int64_t bytes_total_ = 0;
  int64_t bytes_before_ = 0;  // The current source.
  ThreadPool pool_;
  std::vector<bool> is_target_;  // By id.
  RowCounts counts_{.no_end_token = 0};
  Tally dropped_;
  Tally cut_;
  Tally doubtful_;
  std::map<LeftOut, Tally> left_out_;
  int64_t dropped_after_truncation_ = 0;
};

}  // namespace

std::string DatasetOptions::name() const {
  std::string names;
  for (const DataSource& source : sources) names += (names.empty() ? "" : ", ") + source.name;
  return names;
}

std::vector<const EncodedRow*> EncodedRow::sides() const {
  return rejected.empty() ? std::vector{this} : std::vector{this, rejected.data()};
}

std::vector<EncodedRow*> EncodedRow::sides() {
  return rejected.empty() ? std::vector{this} : std::vector{this, rejected.data()};
}

std::vector<uint64_t> EncodedRow::checksums(size_t most_tokens) const {
  const auto start_of = [&](std::span<const int32_t> column) {
    return std::as_bytes(column.first(std::min(column.size(), most_tokens)));
  };
  const uint64_t of_target = values.empty() ? class_id.value_or(is_desirable == true ? 1 : 0)
                                            : checksum_of(std::as_bytes(std::span(values)));
  const uint64_t own = checksum_of(start_of(ids), checksum_of(start_of(labels), of_target));
  if (rejected.empty()) return {own};
  const std::array both{own, rejected[0].checksums(most_tokens)[0]};
  if (is_desirable) return {both.begin(), both.end()};
  return {checksum_of(std::as_bytes(std::span(both)))};
}

std::string RowCounts::faults() const {
  return fmt::format("{} truncated, {} with no target{}{}", truncated, no_target,
                     no_end_token ? fmt::format(", {} with no end token", *no_end_token) : "",
                     left_out > 0 ? fmt::format(", {} left out", left_out) : "");
}

DatasetOptions options_for(const Settings& settings, Split split, int64_t context) {
  return {
      .mixture_seed = mixture_seed(settings),
      .split = split,
      .template_origin = settings.chat_template.empty() ? settings.chat_template_path : "in chat_template",
      .max_length = settings.max_length.value_or(context),
      .max_length_is_context = !settings.max_length,
      .text_field = settings.dataset_text_field,
      .columns = settings.dataset_columns,
      .ignored_columns = settings.dataset_ignore_columns,
      .completion_only_loss = settings.completion_only_loss,
      .assistant_only_loss = settings.assistant_only_loss,
      .allow_dropped_content = settings.allow_dropped_content,
      .goal = settings.goal(),
      .max_prompt_length = settings.max_prompt_length,
      .max_completion_length = settings.max_completion_length};
}

RowCounts scan_dataset(const DatasetRequest& request, const RowVisitor& visit) {
  TROUPE_ASSERT(request.vocabulary_size > 0 && request.max_length > 0 && !request.sources.empty());
  return Conversion(request, visit).run();
}

Dataset read_dataset(const DatasetRequest& request, File file) {
  TokenStoreWriter writer(std::move(file));
  RowPlaces places;
  RowCounts counts = scan_dataset(request, [&](const Record& record, const EncodedRow& row) {
    if (!row.is_stored()) return;
    for (const EncodedRow* side : row.sides()) {
      row.class_id ? writer.add_classified(row.ids, row.token_types, *row.class_id, row.values)
                   : writer.add(side->ids, side->labels, side->note);
      places.add(record);
    }
  });
  if (counts.objection) throw InputError("{}", *counts.objection);
  return {std::move(writer).finish(), std::move(counts), std::move(places)};
}

}  // namespace troupe
