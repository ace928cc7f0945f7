#include "job/trackers/tracker_feed.hpp"

#include <pthread.h>
#include <spdlog/logger.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "core/error.hpp"

namespace troupe {
namespace {

constexpr size_t entries_per_send = 500;
constexpr std::chrono::seconds shortest_pause{1};
constexpr std::chrono::seconds longest_pause{120};

// TLS writes to sockets without MSG_NOSIGNAL, and an app that embeds troupe may not ignore SIGPIPE.
void block_broken_pipes() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace

TrackerFeed::TrackerFeed(std::string name, std::unique_ptr<Tracker> tracker,
                         std::chrono::milliseconds longest_wait, spdlog::logger& log)
    : name_(std::move(name)), tracker_(std::move(tracker)), longest_wait_(longest_wait), log_(log) {}

// After a restart, the tracker leaves out the repeated steps that it was already given.
void TrackerFeed::take_up(const History& history) {
  history_ = &history;
  entries_queued_ = std::min(entries_queued_, history.entries().size());
  if (!thread_.joinable())
    thread_ =
        std::jthread([this, start = StartingLog(history)](const std::stop_token& stop) { run(stop, start); });
  follow();
}

void TrackerFeed::follow() {
  {
    const std::lock_guard lock(mutex_);
    queue_up_to(most_queued);
  }
  log_messages();
}

void TrackerFeed::close(JobEnd end) {
  deadline_ = std::chrono::steady_clock::now() + longest_wait_;
  const std::lock_guard lock(mutex_);
  queue_up_to(SIZE_MAX);
  end_ = end;
  changed_.notify_all();
}

void TrackerFeed::await_end() {
  if (!thread_.joinable()) return;
  {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_until(lock, deadline_, [this] { return is_done_; }))
      failure_ =
          fmt::format("it took more than {:g} s", std::chrono::duration<double>(longest_wait_).count());
    if (!failure_.empty()) {
      say(true, fmt::format(
                    "{} may lack {}the job's end: {}. trainer_state.json has the whole log, and a job that "
                    "resumes this run sends what is missing",
                    name_, queue_.empty() ? "" : fmt::format("{} of the log's entries, and ", queue_.size()),
                    failure_));
    }
  }
  log_messages();
  thread_.request_stop();
}

void TrackerFeed::queue_up_to(size_t limit) {
  if (history_ == nullptr || is_done_) return;
  const std::vector<std::string>& entries = history_->entries();
  for (; entries_queued_ < entries.size() && queue_.size() < limit; ++entries_queued_)
    queue_.push_back({entries[entries_queued_], timestamp_now()});
}

void TrackerFeed::log_messages() {
  std::unique_lock lock(mutex_);
  const std::vector<Message> messages = std::exchange(messages_, {});
  lock.unlock();
  for (const Message& message : messages)
    log_.log(message.is_warning ? spdlog::level::warn : spdlog::level::info, "{}", message.text);
}

// Each turn sends all that is queued. The first turn that begins after the job's end is the last.
void TrackerFeed::run(const std::stop_token& stop, const StartingLog& start) {
  block_broken_pipes();
  bool is_open = false;
  std::chrono::seconds pause = shortest_pause;
  std::unique_lock lock(mutex_);
  while (!is_done_ && !stop.stop_requested()) {
    const std::optional<JobEnd> end = end_;
    std::string failure;
    bool is_hopeless = false;
    lock.unlock();
    try {
      if (!is_open) open(stop, start);
      send_queue();
      if (end) tracker_->finish(*end);
    } catch (const InputError& error) {
      failure = error.what();
      is_hopeless = true;
    } catch (const std::exception& error) {
      failure = error.what();
    }
    lock.lock();
    is_open = failure.empty();
    if (is_hopeless) {
      say(true,
          fmt::format("nothing{} is reported to {}: {}", place_.empty() ? "" : " more", name_, failure));
      failure.clear();
      queue_.clear();
    } else if (!end_ && failure.empty() != failure_.empty()) {
      say(!is_open,
          is_open ? fmt::format("{} has caught up", name_)
                  : fmt::format("cannot report to {}: {}. The job goes on, and sends its log once that mends",
                                name_, failure));
    }
    failure_ = failure;
    is_done_ = is_hopeless || end.has_value();
    pause = is_open ? shortest_pause : std::min(2 * pause, longest_pause);
    changed_.wait_for(lock, stop, pause, [this] { return is_done_ || end_.has_value(); });
  }
  changed_.notify_all();
}

void TrackerFeed::open(const std::stop_token& stop, const StartingLog& start) {
  const Tracker::Opened opened = tracker_->open(start, stop);
  const std::lock_guard lock(mutex_);
  if (opened.is_successor) {
    say(true,
        fmt::format("the run in {} has steps that this job replaces with others, so a new run there gets the "
                    "whole log",
                    name_));
  }
  if (std::exchange(place_, opened.place) != opened.place)
    say(false, fmt::format("Logs:   {} at {}", name_, opened.place));
}

void TrackerFeed::send_queue() {
  std::unique_lock lock(mutex_);
  for (size_t left = queue_.size(); left > 0;) {
    const auto count = static_cast<int64_t>(std::min(left, entries_per_send));
    const std::vector<TimedEntry> entries(queue_.begin(), queue_.begin() + count);
    lock.unlock();
    tracker_->send(entries);
    lock.lock();
    queue_.erase(queue_.begin(), queue_.begin() + count);
    left -= entries.size();
  }
}

}  // namespace troupe
