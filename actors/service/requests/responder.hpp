// Replies to requests, and counts them. Any thread may use it.
#pragma once

#include <atomic>
#include <variant>

#include "comm/control/packed_json.hpp"
#include "comm/control/request_sockets.hpp"

namespace troupe::service {

struct Asker {
  // A local client sees every job, and a TCP client only the jobs that its key's name owns.
  bool may_see(const std::optional<std::string>& owner) const {
    return !caller.key_name || caller.key_name == owner;
  }

  Caller caller;
  std::variant<std::monostate, int64_t, std::string> tag;
};

// An error with one of the protocol's codes.
class Refusal : public InputError {
 public:
  template <class... Args>
  Refusal(const char* code, fmt::format_string<Args...> format, Args&&... args)
      : InputError(format, std::forward<Args>(args)...), code_(code) {}

  static Refusal of_unknown_job(int64_t id) { return {"not_found", "there is no job {}", id}; }

  const char* code() const { return code_; }

 private:
  const char* code_;
};

class Responder {
 public:
  explicit Responder(RequestSockets& sockets) : sockets_(sockets) {}

  void accept(const Asker& asker, const Json& fields);

  // Calls `handle`, which replies or passes the request on. If it throws, this refuses and returns false:
  // with `code` for a plain InputError, and as unavailable for a failure of the service's own.
  bool attempt(const Asker& asker, const std::function<void()>& handle, const char* code = "bad_request");

  int64_t replies() const { return replies_; }
  int64_t refusals() const { return refusals_; }

 private:
  void refuse(const Asker& asker, const char* code, const std::exception& error);
  void send(const Asker& asker, Json reply);

  RequestSockets& sockets_;
  std::atomic<int64_t> replies_ = 0;
  std::atomic<int64_t> refusals_ = 0;
};

}  // namespace troupe::service
