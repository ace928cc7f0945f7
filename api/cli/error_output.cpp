#include "api/cli/error_output.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace troupe {
namespace {

constexpr size_t most_bytes = 1 << 20;
constexpr std::chrono::seconds patience{1};

// Returns the bytes that are done with. A closed standard error is no reason to stop a job, so errors count
// too.
size_t write_some(std::string_view text) {
  const ssize_t written = ::write(STDERR_FILENO, text.data(), std::min<size_t>(text.size(), PIPE_BUF));
  if (written >= 0) return written;
  if (errno != EAGAIN && errno != EINTR) return text.size();
  pollfd wanted{.fd = STDERR_FILENO, .events = POLLOUT};
  ::poll(&wanted, 1, -1);
  return 0;
}

}  // namespace

struct ErrorOutput::Queue {
  void run() {
    std::unique_lock lock(mutex);
    for (changed.wait(lock, [&] { return closing || !texts.empty(); }); !texts.empty();
         changed.wait(lock, [&] { return closing || !texts.empty(); })) {
      std::string text = std::move(texts.front());
      texts.pop_front();
      bytes -= text.size();
      if (dropped > 0)
        text.insert(0, fmt::format("warning: {} messages were dropped, since nothing read them\n",
                                   std::exchange(dropped, 0)));
      for (std::string_view rest = text; !rest.empty(); ++writes) {
        lock.unlock();
        rest.remove_prefix(write_some(rest));
        lock.lock();
      }
    }
    ended = true;
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::string> texts;
  size_t bytes = 0;
  int64_t dropped = 0;
  int64_t writes = 0;
  bool closing = false;
  bool ended = false;
  std::thread thread;
};

ErrorOutput::ErrorOutput() : queue_(std::make_shared<Queue>()) {
  // The thread must not take the signals that an Interruption waits for.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, &before);
  queue_->thread = std::thread([queue = queue_] { queue->run(); });
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

ErrorOutput::~ErrorOutput() {
  std::unique_lock lock(queue_->mutex);
  queue_->closing = true;
  queue_->changed.notify_all();
  for (int64_t before = -1; !queue_->ended && std::exchange(before, queue_->writes) != queue_->writes;)
    queue_->changed.wait_for(lock, patience, [&] { return queue_->ended; });
  const bool ended = queue_->ended;
  lock.unlock();
  ended ? queue_->thread.join() : queue_->thread.detach();
}

void ErrorOutput::write(std::string text) {
  const std::lock_guard lock(queue_->mutex);
  for (; queue_->bytes > most_bytes; ++queue_->dropped) {
    queue_->bytes -= queue_->texts.front().size();
    queue_->texts.pop_front();
  }
  queue_->bytes += queue_->texts.emplace_back(std::move(text)).size();
  queue_->changed.notify_all();
}

}  // namespace troupe
