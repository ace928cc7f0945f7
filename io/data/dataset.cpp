#include "io/data/dataset.hpp"

#include <exception>

#include "config/settings.hpp"
#include "core/cpu/thread_pool.hpp"
#include "core/error.hpp"
#include "io/data/data_files.hpp"
#include "io/data/record_reader.hpp"
#include "io/data/row_encoder.hpp"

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

template <class Action>
auto at_place_of(const Record& record, Action action) {
  try {
    return action();
  } catch (const InputError& error) {
    throw InputError("{}: {}", record.place(), error.what());
  }
}

// Works in rounds: one thread reads records, all threads encode them, and one stores them in order.
class Conversion {
 public:
  explicit Conversion(const DatasetRequest& request)
      : request_(request),
        reader_(find_data_files(request.path)),
        writer_(request.scratch_folder),
        pool_(request.threads) {}

  TokenStore run() && {
    for (std::vector<Task> tasks = read_round(); !tasks.empty(); tasks = read_round()) {
      encode(tasks);
      for (const Task& task : tasks) store(task);
      if (request_.on_progress) request_.on_progress(reader_.bytes_done(), reader_.bytes_total());
    }
    report();
    return std::move(writer_).finish();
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
    if (!encoder_ && !tasks.front().error) {
      const Record& first = tasks.front().record;
      at_place_of(first, [&] { encoder_.emplace(request_, first.json); });
    }
    pool_.for_each(std::ssize(tasks), [&](int64_t index) {
      Task& task = tasks[index];
      if (task.error) return;
      try {
        task.row = at_place_of(task.record, [&] { return encoder_->encode(task.record.json); });
      } catch (const InputError&) {
        task.error = std::current_exception();
      }
    });
  }

  void store(const Task& task) {
    if (task.error) std::rethrow_exception(task.error);
    if (task.row.seam_merged) merged_.add(task.record);
    if (count_targets(task.row.labels) > 0) {
      writer_.add(task.row.ids, task.row.labels);
      if (request_.places != nullptr) request_.places->add(*task.record.file, task.record.line);
      return;
    }
    dropped_.add(task.record);
    if (task.row.truncated) ++dropped_after_truncation_;
  }

  void report() const {
    const int64_t rows = writer_.rows() + dropped_.rows;
    const std::string advice = dropped_after_truncation_ > 0
                                   ? fmt::format("max_length {} cut {} of them short, so raise it",
                                                 request_.max_length, dropped_after_truncation_)
                                   : "a row needs a label other than -100 after its first token";
    if (writer_.rows() == 0) {
      throw InputError("{}: this row has no token to predict, and neither has any other ({} in all); {}",
                       dropped_.first_place, rows, advice);
    }
    if (!request_.on_warning) return;
    if (dropped_.rows > 0) {
      request_.on_warning(
          fmt::format("dropped {} of {} rows that have no token to predict, the first at {}; {}",
                      dropped_.rows, rows, dropped_.first_place, advice));
    }
    if (merged_.rows > 0) {
      request_.on_warning(fmt::format(
          "in {} of {} rows, the first at {}, the prompt's tokens change when the completion follows, so the "
          "loss may start a token off; move a space that ends the prompt to the start of the completion",
          merged_.rows, rows, merged_.first_place));
    }
  }

  const DatasetRequest& request_;
  RecordReader reader_;
  TokenStoreWriter writer_;
  ThreadPool pool_;
  std::optional<RowEncoder> encoder_;
  Tally dropped_;
  Tally merged_;
  int64_t dropped_after_truncation_ = 0;
};

}  // namespace

DatasetRequest request_for(const Settings& settings, const std::filesystem::path& path) {
  return {.path = path,
          .max_length = settings.max_length,
          .text_field = settings.dataset_text_field,
          .columns = settings.dataset_columns,
          .completion_only_loss = settings.completion_only_loss,
          .assistant_only_loss = settings.assistant_only_loss};
}

TokenStore read_dataset(const DatasetRequest& request) {
  TROUPE_ASSERT(request.vocabulary_size > 0 && request.max_length > 0);
  return Conversion(request).run();
}

}  // namespace troupe
