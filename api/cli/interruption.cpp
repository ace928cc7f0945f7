#include "api/cli/interruption.hpp"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <optional>

#include "core/process.hpp"

namespace troupe {
namespace {

// Ignored by default, so it is harmless if it arrives late or from elsewhere.
constexpr int wake_up = SIGURG;

// One request may arrive twice: `timeout`, for one, signals both its child and the child's process group.
constexpr std::chrono::milliseconds echo_time{250};

}  // namespace

Interruption::Interruption() {
  sigemptyset(&signals_);
  sigaddset(&signals_, wake_up);
  for (const int signal : stop_signals) {
    // A shell starts its background jobs with Ctrl-C ignored, and nohup ignores SIGHUP.
    struct sigaction action {};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals_, signal);
  }
  ::pthread_sigmask(SIG_BLOCK, &signals_, &earlier_mask_);
  watcher_ = std::thread([this] { watch(); });
}

Interruption::~Interruption() {
  closing_ = true;
  ::pthread_kill(watcher_.native_handle(), wake_up);
  watcher_.join();
  ::pthread_sigmask(SIG_SETMASK, &earlier_mask_, nullptr);
}

void Interruption::check() const {
  if (signal_ != 0) throw Signalled(signal_);
}

void Interruption::watch() {
  std::optional<std::chrono::steady_clock::time_point> first;
  for (int signal = 0; ::sigwait(&signals_, &signal) == 0 && !closing_;) {
    if (signal == wake_up) continue;
    if (signal_ == 0) signal_ = signal;
    source_.request_stop();
    // A scheduler follows its notice with SIGTERM, and a closing terminal repeats SIGHUP. Neither means
    // impatience.
    if (signal != SIGINT && signal != SIGTERM) continue;
    const auto now = std::chrono::steady_clock::now();
    if (!first) first = now;
    if (now - *first > echo_time) ::_exit(128 + signal);
  }
}

}  // namespace troupe
