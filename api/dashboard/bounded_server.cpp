#include "api/dashboard/bounded_server.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <string_view>
#include <thread>

namespace troupe::dashboard {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t threads = 8;
constexpr int most_connections = 64;
// It must fit a socket's buffer. A browser sends along the cookies of every other server on localhost.
constexpr size_t largest_head = 32 << 10;
// From the connection's arrival, so that silent ones in the queue do not add up.
constexpr std::chrono::seconds head_time = 2s;

void refuse(socket_t socket, std::string_view status, std::string_view reason) {
  const std::string response = fmt::format(
      "HTTP/1.1 {}\r\nConnection: close\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\r\n{}", status,
      reason.size(), reason);
  ::send(socket, response.data(), response.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void hang_up(socket_t socket) {
  ::shutdown(socket, SHUT_RDWR);
  ::close(socket);
}

}  // namespace

BoundedServer::BoundedServer() : workers_(threads) {
  new_task_queue = [] { return new httplib::ThreadPool(1); };
}

BoundedServer::~BoundedServer() { workers_.shutdown(); }

bool BoundedServer::process_and_close_socket(socket_t socket) {
  if (connections_ >= most_connections) {
    refuse(socket, "503 Service Unavailable",
           fmt::format("The dashboard has {} connections already. Try again.\n", most_connections));
    hang_up(socket);
    return false;
  }
  ++connections_;
  workers_.enqueue([this, socket, deadline = Clock::now() + head_time] {
    serve(socket, deadline);
    --connections_;
    hang_up(socket);
  });
  return true;
}

void BoundedServer::serve(socket_t socket, Deadline deadline) {
  if (!await_head(socket, deadline)) return;
  // Despite its name, this only makes a stream of the socket.
  httplib::detail::process_client_socket(socket, read_timeout_sec_, read_timeout_usec_, write_timeout_sec_,
                                         write_timeout_usec_, [this](httplib::Stream& stream) {
                                           bool closed = false;
                                           return process_request(stream, true, closed, nullptr);
                                         });
}

bool BoundedServer::await_head(socket_t socket, Deadline deadline) const {
  std::string buffer(largest_head, '\0');
  // poll() could not wait for more while the first bytes stay unread.
  for (; svr_sock_ != INVALID_SOCKET; std::this_thread::sleep_for(2ms)) {
    const ssize_t bytes = ::recv(socket, buffer.data(), buffer.size(), MSG_PEEK | MSG_DONTWAIT);
    if (bytes == 0 || (bytes < 0 && errno != EAGAIN)) return false;
    const std::string_view head(buffer.data(), std::max<ssize_t>(bytes, 0));
    if (head.find("\r\n\r\n") != std::string_view::npos) return true;
    if (head.size() == largest_head) {
      refuse(socket, "431 Request Header Fields Too Large",
             fmt::format("The request's headers pass the limit of {} KiB. Clear this host's cookies.\n",
                         largest_head >> 10));
      return false;
    }
    if (Clock::now() < deadline) continue;
    // A browser opens connections in case it needs them, and expects no answer on those.
    if (!head.empty()) {
      refuse(socket, "408 Request Timeout",
             fmt::format("The request did not arrive within {} s. Try again.\n", head_time.count()));
    }
    return false;
  }
  return false;
}

}  // namespace troupe::dashboard
