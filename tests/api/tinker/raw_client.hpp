// One connection to a server on loopback, over which a test sends any bytes that it likes.
#pragma once

#include <arpa/inet.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <string>

#include "core/error.hpp"

namespace troupe::test {

struct Received {
  int status = 0;  // Zero if the connection has ended.
  std::string head;
  std::string body;
};

class RawClient {
 public:
  explicit RawClient(int port) : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    const timeval patience{60, 0};
    TROUPE_ASSERT(::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0);
    TROUPE_ASSERT(::connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  }
  RawClient(const RawClient&) = delete;
  RawClient& operator=(const RawClient&) = delete;
  ~RawClient() { ::close(socket_); }

  bool send(std::string_view bytes) const {
    return ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
  }

  void end_sending() const { ::shutdown(socket_, SHUT_WR); }

  Received receive() {
    while (pending_.find("\r\n\r\n") == std::string::npos) {
      if (!read_more()) return {};
    }
    const std::string head = take(pending_.find("\r\n\r\n") + 4);
    const size_t field = head.find("Content-Length: ");
    const size_t length = field == std::string::npos ? 0 : std::stoul(head.substr(field + 16));
    while (pending_.size() < length) {
      if (!read_more()) return {};
    }
    return {std::stoi(head.substr(9)), head, take(length)};
  }

  Received ask(std::string_view bytes) { return send(bytes) ? receive() : Received(); }

 private:
  bool read_more() {
    std::array<char, 1 << 16> piece;
    const ssize_t bytes = ::recv(socket_, piece.data(), piece.size(), 0);
    if (bytes > 0) pending_.append(piece.data(), bytes);
    return bytes > 0;
  }

  std::string take(size_t bytes) {
    std::string taken = pending_.substr(0, bytes);
    pending_.erase(0, bytes);
    return taken;
  }

  int socket_;
  std::string pending_;
};

// Each of `headers` ends with \r\n.
inline std::string post_head(std::string_view path, int64_t body_bytes, std::string_view headers = "") {
  return fmt::format("POST {} HTTP/1.1\r\nContent-Length: {}\r\n{}\r\n", path, body_bytes, headers);
}

inline std::string post(std::string_view path, std::string_view body, std::string_view headers = "") {
  return post_head(path, std::ssize(body), headers).append(body);
}

}  // namespace troupe::test
