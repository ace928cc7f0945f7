#include "comm/tcp/tcp_links.hpp"

#include <fmt/format.h>
#include <sys/random.h>

#include <atomic>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <cstring>
#include <deque>
#include <list>
#include <optional>

#include "comm/large_groups.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

// The first bytes on a connection.
struct Greeting {
  TcpListener::Token token{};
  int64_t member = 0;
};

// Goes before each message, so that members that disagree get an error and not each other's bytes.
struct MessageHeader {
  int64_t round = 0;
  int64_t bytes = 0;

  bool operator==(const MessageHeader&) const = default;
};

template <class T>
asio::mutable_buffer bytes_of(T& value) {
  return {&value, sizeof value};
}

// Asio would otherwise move 64 KiB in a system call.
size_t without_limit(const error_code& error, size_t /*moved*/) { return error ? 0 : SIZE_MAX; }

}  // namespace

class TcpLinks::Sockets {
 public:
  Sockets(const GroupSpec& spec, std::chrono::milliseconds timeout) : spec_(spec), timeout_(timeout) {
    for (int64_t member = 0; member < spec.size(); ++member) peers_.emplace_back(context_);
  }

  // Each member calls those before it, and is called by those after it.
  void connect(Rendezvous& rendezvous, const std::string& address) {
    const tcp::endpoint any_port = *tcp::resolver(context_).resolve(address, "0").begin();
    acceptor_ = tcp::acceptor(context_, any_port, /*reuse_addr=*/false);
    TcpListener own{.port = acceptor_.local_endpoint().port()};
    any_port.address().to_string().copy(own.address.data(), own.address.size() - 1);
    TROUPE_ASSERT(::getentropy(own.token.data(), own.token.size()) == 0);
    std::string parts;
    for (int64_t member = 0; member < spec_.size(); ++member)
      parts.append(reinterpret_cast<const char*>(&own), sizeof own);
    const std::string listeners = swap_parts(spec_, parts, rendezvous);

    for (int64_t member = 0; member < spec_.size(); ++member) {
      if (member == spec_.index) continue;
      begin(member);
      TcpListener theirs;
      std::memcpy(&theirs, listeners.data() + member * sizeof theirs, sizeof theirs);
      if (member < spec_.index) call(member, theirs);
    }
    accept(own.token);
    finish();
    acceptor_.close();
    for (Caller& caller : callers_) caller.socket.close();
    context_.poll();
    callers_.clear();
    for (Peer& peer : peers_) {
      if (peer.socket.is_open()) peer.socket.set_option(tcp::no_delay(true));
    }
  }

  void exchange(const std::vector<Transfer>& transfers) {
    if (failure_) throw RunError("{}", *failure_);
    ++round_;
    for (const Transfer& transfer : transfers) {
      if (transfer.send.size() > 0) send(transfer.peer, transfer.send);
      if (transfer.receive.size() > 0) receive(transfer.peer, transfer.receive);
    }
    finish();
  }

  void abort() {
    aborted_ = true;
    context_.stop();
  }

 private:
  struct Peer {
    explicit Peer(asio::io_context& context) : socket(context) {}

    tcp::socket socket;
    int unfinished = 0;
    Greeting greeting;
    MessageHeader sent;
    MessageHeader received;
  };

  // A connection that has yet to say whose it is. A silent one holds nobody up.
  struct Caller {
    tcp::socket socket;
    Greeting greeting;
  };

  void begin(int64_t member) {
    ++peers_[member].unfinished;
    ++unfinished_;
  }

  void end(int64_t member, const error_code& error) {
    if (error) return fail(member, error == asio::error::eof ? "Connection closed by peer" : error.message());
    --peers_[member].unfinished;
    --unfinished_;
  }

  void fail(int64_t member, const std::string& reason) {
    if (!failure_) failure_ = fmt::format("no exchange with rank {}: {}", spec_.members[member], reason);
  }

  // Runs until all that has begun has ended. After a failure nothing runs again, so no tensor is touched.
  void finish() {
    const auto deadline = std::chrono::steady_clock::now() + timeout_;
    context_.restart();
    while (unfinished_ > 0 && !failure_) {
      if (!aborted_ && context_.run_one_until(deadline) > 0) continue;
      const auto awaited = std::ranges::find_if(peers_, [](const Peer& peer) { return peer.unfinished > 0; });
      fail(awaited - peers_.begin(),
           aborted_ ? "the group was aborted" : fmt::format("Timed out after {} ms", timeout_.count()));
    }
    if (failure_) throw RunError("{}", *failure_);
  }

  void call(int64_t member, const TcpListener& listener) {
    Peer& peer = peers_[member];
    peer.greeting = {listener.token, spec_.index};
    const tcp::endpoint endpoint(asio::ip::make_address(listener.address.data()), listener.port);
    peer.socket.async_connect(endpoint, [this, member, &peer](const error_code& refusal) {
      if (refusal) return end(member, refusal);
      asio::async_write(peer.socket, bytes_of(peer.greeting),
                        [this, member](const error_code& error, size_t) { end(member, error); });
    });
  }

  void accept(const TcpListener::Token& token) {
    acceptor_.async_accept([this, token](const error_code& refusal, tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (refusal) throw boost::system::system_error(refusal);
      Caller& caller = callers_.emplace_back(Caller{std::move(socket)});
      asio::async_read(caller.socket, bytes_of(caller.greeting),
                       [this, token, &caller](const error_code& error, size_t) {
                         if (!error && acceptor_.is_open()) admit(caller, token);
                       });
      accept(token);
    });
  }

  void admit(Caller& caller, const TcpListener::Token& token) {
    const int64_t member = caller.greeting.member;
    const bool awaited = member > spec_.index && member < spec_.size() && peers_[member].unfinished > 0;
    if (!awaited || caller.greeting.token != token) return caller.socket.close();
    peers_[member].socket = std::move(caller.socket);
    end(member, {});
  }

  void send(int64_t member, View view) {
    begin(member);
    Peer& peer = peers_[member];
    peer.sent = {round_, view.bytes()};
    const std::array message{bytes_of(peer.sent), asio::mutable_buffer(view.data, view.bytes())};
    asio::async_write(peer.socket, message, without_limit,
                      [this, member](const error_code& error, size_t) { end(member, error); });
  }

  void receive(int64_t member, View view) {
    begin(member);
    Peer& peer = peers_[member];
    asio::async_read(
        peer.socket, bytes_of(peer.received), [this, member, view, &peer](const error_code& lost, size_t) {
          if (lost) return end(member, lost);
          if (peer.received != MessageHeader{round_, view.bytes()}) {
            return fail(member, fmt::format("it sent {} bytes in round {}, not {} in round {}",
                                            peer.received.bytes, peer.received.round, view.bytes(), round_));
          }
          asio::async_read(peer.socket, asio::buffer(view.data, view.bytes()), without_limit,
                           [this, member](const error_code& error, size_t) { end(member, error); });
        });
  }

  const GroupSpec spec_;
  const std::chrono::milliseconds timeout_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_{context_};
  std::list<Caller> callers_;
  std::deque<Peer> peers_;
  int64_t round_ = 0;
  int64_t unfinished_ = 0;
  std::optional<std::string> failure_;
  std::atomic<bool> aborted_ = false;
};

TcpLinks::TcpLinks(const GroupSpec& spec, Rendezvous& rendezvous, std::chrono::milliseconds timeout,
                   const std::string& address) {
  try {
    sockets_ = std::make_unique<Sockets>(spec, timeout);
    sockets_->connect(rendezvous, address);
  } catch (const std::exception& error) {
    throw RunError("cannot connect the {} group of ranks {}: {}", spec.name, name_ranks(spec.members),
                   error.what());
  }
}

TcpLinks::~TcpLinks() = default;

void TcpLinks::exchange(const std::vector<Transfer>& transfers) { sockets_->exchange(transfers); }

void TcpLinks::abort() { sockets_->abort(); }

}  // namespace troupe
