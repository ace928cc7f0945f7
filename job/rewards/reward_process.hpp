// A side process that answers lines of JSON on a socket. What it prints goes to the job's log. It dies with
// this process, even of SIGKILL, and so do the processes that it has started.
#pragma once

#include <unistd.h>

#include <chrono>
#include <future>
#include <stop_token>

#include "comm/control/packed_json.hpp"
#include "job/child_process.hpp"

namespace spdlog {
class logger;
}

namespace troupe {

using Deadline = std::chrono::steady_clock::time_point;

Deadline deadline_after(int64_t seconds);

// One thread at a time may use it.
class RewardProcess {
 public:
  // The command gets the socket's descriptor as its last argument. Throws RunError.
  RewardProcess(std::vector<std::string> command, const Environment& environment, std::vector<int> inherited,
                const std::filesystem::path& folder, spdlog::logger& log);

  // Closes the socket, and gives an idle process a moment to end by itself.
  ~RewardProcess();

  // The request is sent during receive().
  void ask(const Json& request);

  // Returns nothing if the deadline passes, or if the process ends. Throws JobStopped.
  std::optional<Json> receive(Deadline deadline, const std::stop_token& stop);

  // Says that the request has had its last reply.
  void set_idle() { is_idle_ = true; }

  // How it ended and what it printed last, to continue a sentence. Nothing while it runs.
  std::optional<std::string> end() const;

  // Waits briefly for the process to end of it.
  void end_with(int signal);

 private:
  struct Descriptor {
    Descriptor() = default;
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor() { ::close(number); }
    int number = -1;
  };

  bool has_ended() const;
  void await_end();
  // Waits a short while for any progress. Returns whether a reply's bytes came.
  bool exchange();
  // Takes what is in the pipe, and returns whether there was any.
  bool relay_output();
  void flush_output();
  void log_line();

  spdlog::logger& log_;
  Descriptor socket_;
  Descriptor output_;
  Descriptor lifeline_;
  bool is_idle_ = false;
  bool is_socket_open_ = true;
  bool is_output_open_ = true;
  std::string request_;
  size_t sent_ = 0;
  std::string replies_;
  std::string line_;        // Of its output, so far.
  std::string last_words_;  // Since the latest request.
  int64_t printed_ = 0;     // Bytes, since the latest reply.
  std::promise<std::string> how_;
  const std::shared_future<std::string> ended_ = how_.get_future();
  std::optional<ChildProcess> child_;  // Last, since its thread uses the others.
};

}  // namespace troupe
