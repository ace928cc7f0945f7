// An HTTP server on a loopback port of its own, for as long as it lives.
#pragma once

#include <fmt/core.h>
#include <httplib.h>

#include <thread>

namespace troupe::test {

class LoopbackServer {
 public:
  explicit LoopbackServer(const httplib::Server::Handler& handler) {
    // The default options would let another test's server share the port.
    server_.set_socket_options([](socket_t) {}).set_tcp_nodelay(true).Get(".*", handler).Post(".*", handler);
    // An idle connection would hold up stop().
    server_.set_keep_alive_max_count(1);
    url_ = fmt::format("http://127.0.0.1:{}", server_.bind_to_any_port("127.0.0.1"));
    thread_ = std::jthread([this] { server_.listen_after_bind(); });
    while (!server_.is_running()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  ~LoopbackServer() { server_.stop(); }

  const std::string& url() const { return url_; }

 private:
  httplib::Server server_;
  std::string url_;
  std::jthread thread_;
};

}  // namespace troupe::test
