#include "io/data/dataset.hpp"

#include <exception>

#include "config/settings.hpp"
#include "core/cpu/thread_pool.hpp"
#include "core/error.hpp"
#include "io/data/data_files.hpp"
#include "io/data/record_reader.hpp"
#include "io/data/row_encoder.hpp"
#include "io/data/row_formats.hpp"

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

// Works in rounds: one thread reads records, all threads encode them, and one passes them on in order.
class Conversion {
 public:
  Conversion(const DatasetRequest& request, const RowVisitor& visit)
      : request_(request),
        visit_(visit),
        encoder_(request),
        reader_(open_records(request)),
        pool_(request.threads) {}

  RowCounts run() && {
    for (std::vector<Task> tasks = read_round(); !tasks.empty(); tasks = read_round()) {
      encode(tasks);
      for (const Task& task : tasks) pass_on(task);
      if (request_.on_progress) request_.on_progress(reader_.bytes_done(), reader_.bytes_total());
    }
    TROUPE_ASSERT(counts_.rows > 0);  // The reader refuses a file without rows.
    counts_.format = encoder_.format();
    counts_.no_target = dropped_.rows;
    if (!encoder_.knows_end_token()) counts_.no_end_token.reset();
    if (dropped_.rows == counts_.rows) {
      counts_.objection =
          fmt::format("{}: this row has no token to predict, and neither has any other ({} in all); {}",
                      dropped_.first_place, counts_.rows, advice_on_targets());
    } else if (request_.on_warning) {
      warn();
    }
    return counts_;
  }

 private:
  std::vector<Task> read_round() {
    std::vector<Task> tasks;
    const size_t threads = pool_.threads();
    try {
      for (size_t bytes = 0; bytes < threads * round_bytes_per_thread || tasks.size() < threads;) {
        std::optional<Record> record = reader_.next();
        if (!record) break;
        bytes += record->json.size() + sizeof(Task);
        tasks.push_back({std::move(*record)});
      }
    } catch (const InputError&) {
      tasks.push_back({.error = std::current_exception()});
    }
    return tasks;
  }

  void encode(std::vector<Task>& tasks) {
    if (counts_.rows == 0 && !tasks.front().error) encoder_.choose_format(tasks.front().record);
    pool_.for_each(std::ssize(tasks), [&](int64_t index) {
      Task& task = tasks[index];
      if (task.error) return;
      try {
        task.row = encoder_.encode(task.record);
      } catch (const InputError&) {
        task.error = std::current_exception();
      }
    });
  }

  void pass_on(const Task& task) {
    if (task.error) std::rethrow_exception(task.error);
    const EncodedRow& row = task.row;
    ++counts_.rows;
    if (row.truncated) ++counts_.truncated;
    if (row.seam_merged) merged_.add(task.record);
    if (row.lost_turn) lost_.add(task.record);
    if (row.lacks_end) ++*counts_.no_end_token;
    if (row.lacks_end && !row.truncated) endless_.add(task.record);
    if (row.has_target()) {
      counts_.tokens += std::ssize(row.ids);
      counts_.targets += row.class_id ? 1 : count_targets(row.labels);
    } else {
      dropped_.add(task.record);
      if (row.truncated) ++dropped_after_truncation_;
    }
    visit_(task.record, row);
  }

  std::string advice_on_targets() const {
    if (dropped_after_truncation_ == 0) {
      return request_.assistant_only_loss ? "with assistant_only_loss, a row needs an assistant's turn"
                                          : "a row needs a label other than -100 after its first token";
    }
    if (request_.positions > 0 && request_.positions <= request_.max_length) {
      return fmt::format("the model's {} positions cut {} of them short, so shorten their prompts",
                         request_.positions, dropped_after_truncation_);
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
    const auto warn_of = [&](const Tally& tally, std::string_view fault) {
      if (tally.rows == 0) return;
      request_.on_warning(fmt::format("in {} of {} rows, the first at {}, {}", tally.rows, counts_.rows,
                                      tally.first_place, fault));
    };
    const std::string seam = "the prompt's tokens change when the completion follows, so the loss ";
    if (encoder_.uses_template()) {
      warn_of(merged_, seam +
                           "starts where they differ; look for white space at the completion's start, or "
                           "a generation prompt that the chat template leaves out of whole rows");
    } else {
      warn_of(merged_, seam +
                           "may start a token off; move a space that ends the prompt to the start of the "
                           "completion");
    }
    warn_of(lost_,
            "the chat template leaves a message out, so the model never sees it; `troupe data` shows what is "
            "left, and chat_template_path gives another template");
    if (const std::string advice = encoder_.advice_on_end_token(); !advice.empty())
      warn_of(endless_,
              "the trained tokens do not finish with an end token, so the model may not learn to stop; " +
                  advice);
  }

  const DatasetRequest& request_;
  const RowVisitor& visit_;
  RowEncoder encoder_;
  RecordReader reader_;
  ThreadPool pool_;
  RowCounts counts_{.no_end_token = 0};
  Tally dropped_;
  Tally merged_;
  Tally lost_;
  Tally endless_;  // Though whole.
  int64_t dropped_after_truncation_ = 0;
};

}  // namespace

RecordReader open_records(const DatasetRequest& request) {
  std::vector<std::string> named{request.text_field};
  for (const auto& pair : parse_column_names(request.columns)) named.push_back(pair.second);
  return RecordReader(find_data_files(request.path), std::move(named));
}

std::string RowCounts::faults() const {
  return fmt::format("{} truncated, {} with no target{}", truncated, no_target,
                     no_end_token ? fmt::format(", {} with no end token", *no_end_token) : "");
}

DatasetRequest request_for(const Settings& settings, const std::filesystem::path& path) {
  return {.path = path,
          .max_length = settings.max_length,
          .text_field = settings.dataset_text_field,
          .columns = settings.dataset_columns,
          .completion_only_loss = settings.completion_only_loss,
          .assistant_only_loss = settings.assistant_only_loss};
}

RowCounts scan_dataset(const DatasetRequest& request, const RowVisitor& visit) {
  TROUPE_ASSERT(request.vocabulary_size > 0 && request.max_length > 0);
  return Conversion(request, visit).run();
}

TokenStore read_dataset(const DatasetRequest& request) {
  TokenStoreWriter writer(request.scratch_folder);
  const RowCounts counts = scan_dataset(request, [&](const Record& record, const EncodedRow& row) {
    if (!row.has_target()) return;
    row.class_id ? writer.add_classified(row.ids, row.token_types, *row.class_id)
                 : writer.add(row.ids, row.labels);
    if (request.places != nullptr) request.places->add(record);
  });
  if (counts.objection) throw InputError("{}", *counts.objection);
  if (request.on_counts) {
    request.on_counts(fmt::format("Rows:   {} in {}, as {}: {}", counts.rows, request.path.string(),
                                  counts.format, counts.faults()));
  }
  return std::move(writer).finish();
}

}  // namespace troupe
