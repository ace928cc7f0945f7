// The connections among one group's members, and one round of messages over them.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

#include "comm/rendezvous.hpp"
#include "config/mesh.hpp"
#include "core/view.hpp"

namespace gloo::transport {
class Context;
class UnboundBuffer;
}  // namespace gloo::transport

namespace troupe {

class GlooLinks {
 public:
  struct Transfer {
    int64_t peer = 0;  // A place in the group.
    View send;         // Either may be empty.
    View receive;
  };

  GlooLinks(const GroupSpec& spec, Rendezvous& rendezvous, std::chrono::milliseconds timeout,
            const std::string& address);
  ~GlooLinks();

  // Starts every transfer and waits for all. Each member calls it in every round, even with nothing to move.
  // Throws RunError, naming the peer.
  void exchange(const std::vector<Transfer>& transfers);

  // Any thread may call it.
  void abort();

 private:
  struct Pending {
    int64_t peer = 0;
    bool sending = false;
    std::unique_ptr<gloo::transport::UnboundBuffer> buffer;
  };

  void start(int64_t peer, bool sending, View view);

  std::vector<int64_t> members_;
  std::shared_ptr<gloo::transport::Context> context_;
  uint64_t round_ = 0;

  std::mutex mutex_;  // Guards changes to `pending_` and `aborted_`.
  std::vector<Pending> pending_;
  bool aborted_ = false;
};

}  // namespace troupe
