// The connections among one group's members, and one round of messages over them.
//
// The calling thread moves the bytes, straight between the tensors and the sockets.
#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <vector>

#include "comm/rendezvous.hpp"
#include "config/mesh.hpp"
#include "core/view.hpp"

namespace troupe {

// What a member leaves at the rendezvous for each of the others.
struct TcpListener {
  using Token = std::array<unsigned char, 16>;

  std::array<char, 62> address{};
  uint16_t port = 0;
  Token token{};  // Only who sends it is let in.
};

class TcpLinks {
 public:
  struct Transfer {
    int64_t peer = 0;  // A place in the group.
    View send;         // Either may be empty.
    View receive;
  };

  TcpLinks(const GroupSpec& spec, Rendezvous& rendezvous, std::chrono::milliseconds timeout,
           const std::string& address);
  ~TcpLinks();

  // Starts every transfer and waits for all. Each member calls it in every round, even with nothing to move.
  // Throws RunError, naming the peer, and so does every later call.
  void exchange(const std::vector<Transfer>& transfers);

  // Any thread may call it.
  void abort();

 private:
  class Sockets;

  std::unique_ptr<Sockets> sockets_;
};

}  // namespace troupe
