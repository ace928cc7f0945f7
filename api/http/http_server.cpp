#include "api/http/http_server.hpp"

#include <fmt/core.h>

// Boost 1.74 uses std::exchange without including this.
#include <utility>
//
#include <algorithm>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <cctype>
#include <mutex>
#include <thread>

#include "core/error.hpp"

namespace troupe {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;
using Completed = std::function<void(ErrorCode, size_t)>;  // One type keeps Asio's instantiations few.

// A browser sends along the cookies of every other server on localhost.
constexpr size_t largest_head = 32 << 10;
constexpr int64_t small_body = 16 << 10;
constexpr int64_t file_piece = 64 << 10;

struct Head {
  HttpServer::Request request;
  uint64_t body_bytes = 0;
  bool keeps_alive = false;
};

std::optional<Head> parse_head(std::string_view text) {
  http::request_parser<http::empty_body> parser;
  parser.header_limit(largest_head);
  parser.body_limit(UINT64_MAX);  // The parser reads no body.
  ErrorCode error;
  parser.put(asio::buffer(text.data(), text.size()), error);
  if (error || !parser.is_header_done()) return std::nullopt;
  const auto& message = parser.get();
  const std::string target(message.target());
  const size_t mark = target.find('?');
  Head head{{std::string(message.method_string()), target.substr(0, mark),
             mark == std::string::npos ? "" : target.substr(mark + 1),
             std::string(message[http::field::host]), std::string(message[http::field::authorization])},
            parser.content_length().value_or(0),
            message.version() == 11 && message.keep_alive()};
  for (const auto& field : message) {
    std::string name(field.name_string());
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    head.request.headers.emplace(std::move(name), std::string(field.value()));
  }
  return head;
}

std::string head_of(const HttpServer::Response& response, int64_t body_bytes, bool keeps_alive) {
  std::string text =
      fmt::format("HTTP/1.1 {} {}\r\nConnection: {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n",
                  response.status, std::string(http::obsolete_reason(http::int_to_status(response.status))),
                  keeps_alive ? "keep-alive" : "close", response.media_type, body_bytes);
  for (const auto& [name, value] : response.headers) text += fmt::format("{}: {}\r\n", name, value);
  return text + "\r\n";
}

// Adds to a total for as long as it lives.
class Share {
 public:
  Share(int64_t& total, int64_t amount) : total_(total), amount_(amount) { total_ += amount_; }
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;
  ~Share() { total_ -= amount_; }

 private:
  int64_t& total_;
  int64_t amount_;
};

}  // namespace

struct HttpServer::Link {
  std::mutex mutex;
  Listener* listener = nullptr;
};

// One thread does all reading and writing, and never waits for a handler.
class HttpServer::Listener {
 public:
  Listener(const std::string& address, int port, Options options, LateHandler handler)
      : options_(std::move(options)),
        handler_(std::move(handler)),
        acceptor_(io_, {asio::ip::make_address(address), static_cast<uint16_t>(port)}),
        handlers_(options_.handler_threads) {
    link_->listener = this;
    accept();
    thread_ = std::jthread([this] { io_.run(); });
  }

  ~Listener() {
    const std::lock_guard lock(link_->mutex);
    link_->listener = nullptr;
    io_.stop();
  }

  int port() const { return acceptor_.local_endpoint().port(); }

  void resume(std::function<void()> work) { asio::post(handlers_, std::move(work)); }

  void respond(int64_t number, Response response) {
    asio::post(io_, [this, number, own = std::move(response)]() mutable {
      const auto found = waiting_.extract(number);
      if (found.empty()) return;
      const Shared& connection = found.mapped();
      connection->body_share.reset();
      if (take_room(*connection, std::ssize(own.body))) return send(connection, std::move(own));
      send(connection, no_room());
    });
  }

 private:
  struct Connection {
    Connection(tcp::socket accepted, int64_t& connections)
        : socket(std::move(accepted)), timer(socket.get_executor()), place(connections, 1) {}

    tcp::socket socket;
    asio::steady_timer timer;
    Share place;
    std::optional<Share> body_share;
    std::string received;  // What no request has taken yet.
    std::string sending;
    Request request;
    bool wants_body = true;
    bool keeps_alive = false;
    bool lingers = false;
  };
  using Shared = std::shared_ptr<Connection>;

  void accept() {
    acceptor_.async_accept([this](ErrorCode error, tcp::socket socket) {
      if (!error) {
        error = socket.set_option(tcp::no_delay(true), error);
        serve(std::make_shared<Connection>(std::move(socket), connections_));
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
      if (!open || error || open->timer.expiry() > std::chrono::steady_clock::now()) return;
      error = open->socket.cancel(error);
      // Between two partial reads or writes there is nothing to cancel.
      cancel_after(open, std::chrono::seconds(1));
    });
  }

  std::chrono::seconds time_for(int64_t bytes) const {
    return options_.body_time + std::chrono::seconds(bytes / options_.slowest_rate);
  }

  Response refusal(int status, const std::string& reason) const {
    return options_.refusal ? options_.refusal(status, reason) : Response{status, reason + "\n"};
  }

  // A body that is alone always has room.
  bool take_room(Connection& connection, int64_t bytes) {
    if (bytes < small_body) return true;
    if (body_bytes_ > 0 && bytes > options_.most_body_bytes - body_bytes_) return false;
    connection.body_share.emplace(body_bytes_, bytes);
    return true;
  }

  Response no_room() const {
    return refusal(options_.busy_status,
                   fmt::format("The bodies in transit would pass the limit of {} MiB. Try again.",
                               options_.most_body_bytes >> 20));
  }

  void serve(const Shared& connection) {
    if (connections_ > options_.most_connections) {
      return refuse(connection, options_.busy_status,
                    fmt::format("There are {} connections already. Try again.", options_.most_connections));
    }
    connection->lingers = options_.largest_body > 0;
    read_head(connection);
  }

  void refuse(const Shared& connection, int status, const std::string& reason) {
    send(connection, refusal(status, reason));
  }

  void refuse_as_late(const Shared& connection, std::chrono::seconds time) {
    refuse(connection, 408, fmt::format("The request did not arrive within {} s. Try again.", time.count()));
  }

  void read_head(const Shared& connection) {
    connection->keeps_alive = false;  // Until the whole request has been read.
    connection->wants_body = true;
    cancel_after(connection, options_.head_time);
    asio::async_read_until(
        connection->socket, asio::dynamic_buffer(connection->received, largest_head), "\r\n\r\n",
        [this, connection](ErrorCode error, size_t bytes) {
          if (!error) return take_head(connection, bytes);
          if (error == asio::error::not_found) {
            return refuse(
                connection, 431,
                fmt::format("The request's headers pass the limit of {} KiB. Clear this host's cookies.",
                            largest_head >> 10));
          }
          // A browser opens connections in case it needs them, and expects no answer on those that stay
          // silent.
          if (error == asio::error::operation_aborted && !connection->received.empty())
            refuse_as_late(connection, options_.head_time);
        });
  }

  void take_head(const Shared& connection, size_t bytes) {
    std::optional<Head> head = parse_head(std::string_view(connection->received).substr(0, bytes));
    connection->received.erase(0, bytes);
    if (!head) return refuse(connection, 400, "This is not an HTTP request.");
    const Request& request = connection->request = std::move(head->request);
    connection->wants_body = request.method != "HEAD";
    if (std::optional<Response> refused = options_.screen ? options_.screen(request) : std::nullopt)
      return send(connection, std::move(*refused));
    if (options_.largest_body == 0) return hand_over(connection);
    if (request.headers.contains("transfer-encoding"))
      return refuse(connection, 411, "A body needs a Content-Length, and no Transfer-Encoding.");
    if (std::cmp_greater(head->body_bytes, options_.largest_body)) {
      return refuse(connection, 413,
                    fmt::format("The body has {} bytes, and the limit is {}. Send less in one request.",
                                head->body_bytes, options_.largest_body));
    }
    if (!take_room(*connection, static_cast<int64_t>(head->body_bytes))) return send(connection, no_room());
    const auto go_on = [this, connection, size = head->body_bytes, keeps_alive = head->keeps_alive] {
      read_body(connection, size, keeps_alive);
    };
    if (!request.headers.contains("expect")) return go_on();
    write(connection, "HTTP/1.1 100 Continue\r\n\r\n", go_on);
  }

  void read_body(const Shared& connection, size_t bytes, bool keeps_alive) {
    std::string& body = connection->request.body;
    body = connection->received.substr(0, bytes);
    const size_t early = body.size();
    connection->received.erase(0, early);
    body.resize(bytes);
    const std::chrono::seconds time = time_for(std::ssize(body));
    cancel_after(connection, time);
    asio::async_read(connection->socket, asio::buffer(body) + early,
                     Completed([this, connection, keeps_alive, time](ErrorCode error, size_t) {
                       if (error == asio::error::operation_aborted) refuse_as_late(connection, time);
                       if (error) return;
                       connection->keeps_alive = keeps_alive;
                       hand_over(connection);
                     }));
  }

  void hand_over(const Shared& connection) {
    connection->timer.expires_at(std::chrono::steady_clock::time_point::max());
    waiting_.emplace(++requests_, connection);
    resume([this, request = std::move(connection->request), exchange = Exchange(link_, requests_)] {
      handler_(request, exchange);
    });
  }

  void write(const Shared& connection, std::string text, std::function<void()> then) const {
    connection->sending = std::move(text);
    cancel_after(connection, time_for(std::ssize(connection->sending)));
    asio::async_write(connection->socket, asio::buffer(connection->sending),
                      Completed([connection, next = std::move(then)](ErrorCode error, size_t) {
                        std::string().swap(connection->sending);
                        if (!error) next();
                      }));
  }

  void send(const Shared& connection, Response response) {
    int64_t bytes = std::ssize(response.body);
    try {
      if (response.file) bytes = response.file->size();
    } catch (const RunError& error) {
      return refuse(connection, 500, error.what());
    }
    std::string text = head_of(response, bytes, connection->keeps_alive);
    if (connection->wants_body) text += response.body;
    const int64_t to_stream = response.file && connection->wants_body ? bytes : 0;
    write(connection, std::move(text), [this, connection, file = std::move(response.file), to_stream] {
      stream(connection, file, 0, to_stream);
    });
  }

  void stream(const Shared& connection, const std::shared_ptr<const File>& file, int64_t offset,
              int64_t end) {
    if (offset == end) return finish(connection);
    std::string piece(std::min(file_piece, end - offset), '\0');
    const int64_t next = offset + std::ssize(piece);
    try {
      file->read(offset, piece.data(), std::ssize(piece));
    } catch (const RunError&) {
      return;  // The client sees the connection end before the promised length.
    }
    write(connection, std::move(piece),
          [this, connection, file, next, end] { stream(connection, file, next, end); });
  }

  void finish(const Shared& connection) {
    connection->body_share.reset();
    std::string().swap(connection->request.body);
    if (connection->keeps_alive) return read_head(connection);
    if (!connection->lingers) return;
    // Closing with a body unread would reset the connection, and the client would never see its refusal.
    ErrorCode error;
    if (connection->socket.shutdown(tcp::socket::shutdown_send, error)) return;
    connection->received.resize(largest_head);
    discard(connection, std::chrono::steady_clock::now() + options_.body_time);
    cancel_after(connection, options_.body_time);
  }

  static void discard(const Shared& connection, std::chrono::steady_clock::time_point deadline) {
    asio::async_read(connection->socket, asio::buffer(connection->received),
                     Completed([connection, deadline](ErrorCode error, size_t) {
                       if (!error && std::chrono::steady_clock::now() < deadline)
                         discard(connection, deadline);
                     }));
  }

  const Options options_;
  const LateHandler handler_;
  const std::shared_ptr<Link> link_ = std::make_shared<Link>();
  int64_t connections_ = 0;
  int64_t body_bytes_ = 0;
  int64_t requests_ = 0;
  asio::io_context io_;
  std::map<int64_t, Shared> waiting_;  // For their responses, by the requests' numbers.
  tcp::acceptor acceptor_;
  asio::steady_timer pause_{io_};
  asio::thread_pool handlers_;
  std::jthread thread_;
};

void HttpServer::Exchange::respond(Response response) const {
  const std::lock_guard lock(link_->mutex);
  if (link_->listener != nullptr) link_->listener->respond(number_, std::move(response));
}

void HttpServer::Exchange::resume(std::function<void()> work) const {
  const std::lock_guard lock(link_->mutex);
  if (link_->listener != nullptr) link_->listener->resume(std::move(work));
}

HttpServer::HttpServer(const std::string& address, int port, Handler handler)
    : HttpServer(address, port, Options(),
                 [answer = std::move(handler)](const Request& request, const Exchange& exchange) {
                   exchange.respond(answer(request));
                 }) {}

HttpServer::HttpServer(const std::string& address, int port, Options options, LateHandler handler) {
  try {
    listener_ = std::make_unique<Listener>(address, port, std::move(options), std::move(handler));
  } catch (const boost::system::system_error& error) {
    throw std::system_error(error.code().value(), std::generic_category());
  }
}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return listener_->port(); }

}  // namespace troupe
