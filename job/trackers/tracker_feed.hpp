// Hands a job's log to one tracker on a thread of its own, so that the job never waits for the tracker.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "job/trackers/tracker.hpp"

namespace troupe {

// The queue is bounded: what does not fit stays in the history until there is room. The thread never logs;
// its messages wait for the next call.
class TrackerFeed {
 public:
  static constexpr size_t most_queued = 20'000;

  // `longest_wait` is the time that the tracker gets once the job has ended.
  TrackerFeed(std::string name, std::unique_ptr<Tracker> tracker, std::chrono::milliseconds longest_wait,
              spdlog::logger& log);

  // Comes before each attempt. The first call opens the tracker's run. The history must outlast the attempt.
  void take_up(const History& history);
  void follow();

  // Queues the rest of the log and the job's end. await_end() then warns of whatever does not arrive in time.
  void close(JobEnd end);
  void await_end();

 private:
  struct Message {
    bool is_warning = false;
    std::string text;
  };

  // These two need the lock.
  void queue_up_to(size_t limit);
  void say(bool is_warning, std::string text) { messages_.push_back({is_warning, std::move(text)}); }

  void log_messages();

  // On the thread.
  void run(const std::stop_token& stop, const StartingLog& start);
  void open(const std::stop_token& stop, const StartingLog& start);
  void send_queue();

  const std::string name_;
  const std::unique_ptr<Tracker> tracker_;
  const std::chrono::milliseconds longest_wait_;
  spdlog::logger& log_;
  const History* history_ = nullptr;
  size_t entries_queued_ = 0;  // So far, of the history's.
  std::chrono::steady_clock::time_point deadline_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<TimedEntry> queue_;
  std::vector<Message> messages_;
  std::optional<JobEnd> end_;
  std::string place_;    // Of the run, once it is open.
  std::string failure_;  // Why the last try failed. Empty if it did not.
  bool is_done_ = false;

  std::jthread thread_;  // Last, since it uses the others.
};

}  // namespace troupe
