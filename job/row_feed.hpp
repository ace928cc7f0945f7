// Hands rows from an app's threads to a running job, and blocks those threads when the job has enough rows.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>

#include "config/settings.hpp"
#include "io/data/row_spool.hpp"

namespace troupe {

// Refuses what a job with fed rows cannot do, and makes it keep their order. Takes expanded settings.
GivenSettings settings_for_feeding(GivenSettings given);

class RowFeed {
 public:
  enum class Answer { taken, full, closed };

  // The job takes rows for this many steps beyond those that are done.
  static constexpr int64_t steps_ahead = 8;

  // For the app. A bad row throws InputError, and changes nothing.
  Answer offer(std::string_view json, bool waits_for_room);
  void end();

  // Blocks until the feed is open or the job is over. Returns the rows so far, with a resumed run's.
  int64_t await_rows();

  // For the supervisor. `on_change` is called for each whole batch, and at the end.
  void open(std::unique_ptr<RowSpool> spool, int64_t global_batch, std::function<void()> on_change);

  // Takes the steps done since open(), and returns the rows that there is now room for.
  Range make_room(int64_t steps_done);

  int64_t rows();
  bool has_ended();

  // The rows stay on the disk, unless the job has finished and trained on them all.
  void close(bool finished);

 private:
  bool is_closed() const;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::unique_ptr<RowSpool> spool_;
  std::function<void()> on_change_;
  int64_t global_batch_ = 1;
  int64_t rows_ = 0;
  int64_t limit_ = 0;
  bool ended_ = false;
  bool over_ = false;
};

}  // namespace troupe
