#include "job/rewards/reward_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spdlog/logger.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <nlohmann/json.hpp>
#include <utility>

#include "job/job_request.hpp"
#include "job/side_process.hpp"

namespace troupe {
namespace {

constexpr int64_t most_logged_bytes = 4 << 20;  // From one reply to the next.
constexpr size_t longest_logged_line = 8192;
constexpr size_t most_last_words = 600;
constexpr size_t pipe_bytes = 1 << 16;

// When the pipe's last writer closes it, the kernel kills the process group. Unlike a watching thread, that
// needs no help from a process that is stuck, and unlike PR_SET_PDEATHSIG, no parent thread has to stay.
void kill_on_hang_up(int read_end, pid_t group) {
  if (::fcntl(read_end, F_SETOWN, -group) != 0 || ::fcntl(read_end, F_SETSIG, SIGKILL) != 0 ||
      ::fcntl(read_end, F_SETFL, O_ASYNC) != 0)
    throw RunError("cannot tie the rewards' process to the job: {}", system_reason());
}

}  // namespace

Deadline deadline_after(int64_t seconds) {
  // More would overflow the clock.
  constexpr int64_t most_seconds = 1'000'000'000;
  return std::chrono::steady_clock::now() + std::chrono::seconds(std::min(seconds, most_seconds));
}

RewardProcess::RewardProcess(std::vector<std::string> command, const Environment& environment,
                             std::vector<int> inherited, const std::filesystem::path& folder,
                             spdlog::logger& log)
    : log_(log) {
  std::array<int, 2> ends{};
  const auto share = [&](int status, Descriptor& first, Descriptor& second) {
    if (status != 0) throw RunError("cannot connect to the rewards' process: {}", system_reason());
    first.number = ends[0];
    second.number = ends[1];
  };
  Descriptor their_socket;
  Descriptor their_output;
  Descriptor their_lifeline;
  share(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), socket_, their_socket);
  share(::pipe2(ends.data(), O_CLOEXEC), output_, their_output);
  share(::pipe2(ends.data(), O_CLOEXEC), their_lifeline, lifeline_);
  ::fcntl(output_.number, F_SETFL, O_NONBLOCK);
  command.push_back(std::to_string(their_socket.number));
  inherited.insert(inherited.end(), {their_socket.number, their_lifeline.number});
  child_.emplace(
      std::move(command), environment, inherited,
      [this](bool /*cleanly*/, std::string how) { how_.set_value(std::move(how)); },
      ChildProcess::Detached{their_output.number, folder});
  kill_on_hang_up(their_lifeline.number, child_->id());
}

RewardProcess::~RewardProcess() {
  ::shutdown(socket_.number, SHUT_WR);
  try {
    if (is_idle_) await_end();
    flush_output();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // An app's log may throw, and it is too late for that to fail the job.
  }
}

void RewardProcess::ask(const Json& request) {
  request_ = request.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  sent_ = 0;
  is_idle_ = false;
  last_words_.clear();
}

std::optional<Json> RewardProcess::receive(Deadline deadline, const std::stop_token& stop) {
  size_t searched = 0;
  while (replies_.find('\n', searched) == std::string::npos) {
    if (stop.stop_requested()) throw JobStopped();
    searched = replies_.size();
    // A reply that is already there still counts.
    const bool is_over = has_ended() || std::chrono::steady_clock::now() > deadline;
    if (!exchange() && is_over) {
      flush_output();
      return std::nullopt;
    }
  }
  flush_output();
  const size_t length = replies_.find('\n', searched);
  Json reply = Json::parse(std::string_view(replies_).substr(0, length), nullptr, false);
  replies_.erase(0, length + 1);
  if (!reply.is_object())
    throw RunError(
        "the rewards' process sent no JSON; a function must leave descriptors alone that it did not open");
  return reply;
}

std::optional<std::string> RewardProcess::end() const {
  if (!has_ended()) return std::nullopt;
  const std::string words = as_one_line(last_words_);
  return ended_.get() + (words.empty() ? "" : ", after printing: " + words);
}

void RewardProcess::end_with(int signal) {
  ::kill(child_->id(), signal);
  await_end();
}

bool RewardProcess::has_ended() const {
  return ended_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

void RewardProcess::await_end() {
  const Deadline deadline = deadline_after(3);
  while (!has_ended() && std::chrono::steady_clock::now() < deadline) exchange();
}

bool RewardProcess::exchange() {
  const bool has_unsent = sent_ < request_.size();
  std::array<pollfd, 2> watched{
      {{is_socket_open_ ? socket_.number : -1, static_cast<short>(has_unsent ? POLLIN | POLLOUT : POLLIN), 0},
       {is_output_open_ ? output_.number : -1, POLLIN, 0}}};
  ::poll(watched.data(), watched.size(), is_socket_open_ ? 50 : 5);
  relay_output();
  if (has_unsent) {
    const ssize_t sent =
        ::send(socket_.number, request_.data() + sent_, request_.size() - sent_, MSG_NOSIGNAL | MSG_DONTWAIT);
    sent_ += std::max<ssize_t>(sent, 0);
  }
  std::array<char, pipe_bytes> piece;
  const ssize_t received = ::recv(socket_.number, piece.data(), piece.size(), MSG_DONTWAIT);
  if (received == 0 || (received < 0 && errno != EAGAIN && errno != EINTR)) is_socket_open_ = false;
  if (received > 0) replies_.append(piece.data(), received);
  return received > 0;
}

bool RewardProcess::relay_output() {
  std::array<char, pipe_bytes> piece;
  const ssize_t received = ::read(output_.number, piece.data(), piece.size());
  if (received == 0) is_output_open_ = false;
  if (received <= 0) return false;
  const std::string_view text(piece.data(), received);
  last_words_ += text;
  last_words_.erase(0, last_words_.size() - std::min(last_words_.size(), most_last_words));
  for (const char letter : text.substr(0, std::max<int64_t>(most_logged_bytes - printed_, 0))) {
    const bool ends_line = letter == '\n' || letter == '\r';
    const bool is_control = (static_cast<unsigned char>(letter) < ' ' && letter != '\t') || letter == '\x7f';
    if (!ends_line) line_ += is_control ? ' ' : letter;
    if (ends_line || line_.size() == longest_logged_line) log_line();
  }
  printed_ += received;
  return true;
}

// A process that goes on printing must not hold this up.
void RewardProcess::flush_output() {
  for (int pieces = 0; pieces < 16 && relay_output();) ++pieces;
  log_line();
  if (const int64_t printed = std::exchange(printed_, 0); printed > most_logged_bytes) {
    log_.warn("a reward function printed {} bytes in one call, of which the log has the first {}", printed,
              most_logged_bytes);
  }
}

void RewardProcess::log_line() {
  if (!line_.empty()) log_.info("reward: {}", as_utf8(std::exchange(line_, {})));
}

}  // namespace troupe
