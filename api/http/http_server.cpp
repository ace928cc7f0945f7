#include "api/http/http_server.hpp"

#include <fmt/core.h>

// Boost 1.74 uses std::exchange without including this.
#include <utility>
//
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <optional>
#include <thread>

namespace troupe {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr size_t handler_threads = 8;
constexpr int most_connections = 64;
// A browser sends along the cookies of every other server on localhost.
constexpr size_t largest_head = 32 << 10;
constexpr std::chrono::seconds head_time{2};
constexpr std::chrono::seconds writing_time{5};

std::optional<HttpServer::Request> parse_head(const std::string& head) {
  http::request_parser<http::empty_body> parser;
  parser.header_limit(largest_head);
  parser.body_limit(UINT64_MAX);  // No body is ever read.
  ErrorCode error;
  parser.put(asio::buffer(head), error);
  if (error || !parser.is_header_done()) return std::nullopt;
  const auto& message = parser.get();
  const std::string target(message.target());
  const size_t mark = target.find('?');
  return HttpServer::Request{std::string(message.method_string()), target.substr(0, mark),
                             mark == std::string::npos ? "" : target.substr(mark + 1),
                             std::string(message[http::field::host]),
                             std::string(message[http::field::authorization])};
}

std::string text_of(const HttpServer::Response& response, bool with_body = true) {
  std::string text =
      fmt::format("HTTP/1.1 {} {}\r\nConnection: close\r\nContent-Type: {}\r\nContent-Length: {}\r\n",
                  response.status, std::string(http::obsolete_reason(http::int_to_status(response.status))),
                  response.media_type, response.body.size());
  for (const auto& [name, value] : response.headers) text += fmt::format("{}: {}\r\n", name, value);
  return text + "\r\n" + (with_body ? response.body : "");
}

}  // namespace

// One thread does all reading and writing, and never waits for a handler.
class HttpServer::Listener {
 public:
  Listener(const std::string& address, int port, Handler handler)
      : handler_(std::move(handler)),
        acceptor_(io_, {asio::ip::make_address(address), static_cast<uint16_t>(port)}) {
    accept();
    thread_ = std::jthread([this] { io_.run(); });
  }

  ~Listener() { io_.stop(); }

  int port() const { return acceptor_.local_endpoint().port(); }

 private:
  struct Connection {
    tcp::socket socket;
    asio::steady_timer timer;
    std::shared_ptr<int> place;
    std::string text;  // The request's head, and then the response.
  };
  using Shared = std::shared_ptr<Connection>;

  void accept() {
    acceptor_.async_accept([this](ErrorCode error, tcp::socket socket) {
      if (!error) {
        serve(std::make_shared<Connection>(Connection{std::move(socket), asio::steady_timer(io_), places_}));
        return accept();
      }
      // Descriptors may have run out, and trying again at once would spin.
      pause_.expires_after(std::chrono::milliseconds(100));
      pause_.async_wait([this](ErrorCode) { accept(); });
    });
  }

  static void cancel_after(const Shared& connection, std::chrono::seconds time) {
    connection->timer.expires_after(time);
    connection->timer.async_wait([weak = std::weak_ptr(connection)](ErrorCode error) {
      const Shared open = weak.lock();
      if (!open || error) return;
      error = open->socket.cancel(error);
      // Between two partial reads or writes there is nothing to cancel.
      cancel_after(open, std::chrono::seconds(1));
    });
  }

  static void send(const Shared& connection, std::string text) {
    connection->text = std::move(text);
    cancel_after(connection, writing_time);
    asio::async_write(connection->socket, asio::buffer(connection->text), [connection](ErrorCode, size_t) {});
  }

  void serve(const Shared& connection) {
    if (places_.use_count() > most_connections + 1)
      return send(
          connection,
          text_of({503, fmt::format("There are {} connections already. Try again.\n", most_connections)}));
    cancel_after(connection, head_time);
    asio::async_read_until(connection->socket, asio::dynamic_buffer(connection->text, largest_head),
                           "\r\n\r\n", [this, connection](ErrorCode error, size_t) {
                             error ? refuse(connection, error) : answer(connection);
                           });
  }

  static void refuse(const Shared& connection, ErrorCode error) {
    if (error == asio::error::not_found) {
      send(connection,
           text_of({431, fmt::format(
                             "The request's headers pass the limit of {} KiB. Clear this host's cookies.\n",
                             largest_head >> 10)}));
    } else if (error == asio::error::operation_aborted && !connection->text.empty()) {
      // A browser opens connections in case it needs them, and expects no answer on those that stay silent.
      send(connection, text_of({408, fmt::format("The request did not arrive within {} s. Try again.\n",
                                                 head_time.count())}));
    }
  }

  void answer(const Shared& connection) {
    const std::optional<Request> request = parse_head(connection->text);
    if (!request) return send(connection, text_of({400, "This is not an HTTP request.\n"}));
    asio::post(handlers_, [this, own = connection, request]() mutable {
      std::string text = text_of(handler_(*request), request->method != "HEAD");
      asio::post(io_, [back = std::move(own), reply = std::move(text)] { send(back, reply); });
    });
  }

  const Handler handler_;
  const std::shared_ptr<int> places_ = std::make_shared<int>();  // Each open connection holds a copy.
  asio::io_context io_;
  tcp::acceptor acceptor_;
  asio::steady_timer pause_{io_};
  asio::thread_pool handlers_{handler_threads};
  std::jthread thread_;
};

HttpServer::HttpServer(const std::string& address, int port, Handler handler) {
  try {
    listener_ = std::make_unique<Listener>(address, port, std::move(handler));
  } catch (const boost::system::system_error& error) {
    throw std::system_error(error.code().value(), std::generic_category());
  }
}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return listener_->port(); }

}  // namespace troupe
