#include "comm/control/service_client.hpp"

#include <sys/un.h>

#include <nlohmann/json.hpp>
#include <zmq.hpp>

namespace troupe {
namespace {

using Clock = std::chrono::steady_clock;

constexpr FrameLimits reply_limits{
    .bytes = size_t{64} << 20, .depth = 16, .entries = 1 << 20, .takes_binaries = true};

std::chrono::milliseconds wait_in(const Json& request) {
  const auto wait = request.find("wait");
  const double seconds = wait != request.end() && wait->is_number() ? wait->get<double>() : 0;
  return std::chrono::milliseconds(seconds > 0 ? static_cast<int64_t>(std::min(seconds, 60.0) * 1000) : 0);
}

}  // namespace

std::string service_endpoint_in(const std::filesystem::path& state_dir) {
  const std::string path = std::filesystem::absolute(state_dir) / "troupe.sock";
  if (constexpr size_t longest = sizeof(sockaddr_un::sun_path) - 1; path.size() > longest) {
    throw InputError(
        "the socket {} would have a path of {} characters, and {} is the most; choose a shorter state_dir",
        path, path.size(), longest);
  }
  return "ipc://" + path;
}

void connect_to_service(zmq::socket_t& socket, const std::string& endpoint,
                        const std::optional<ClientKeys>& keys, size_t reply_bytes) {
  try {
    socket.set(zmq::sockopt::linger, 0);
    socket.set(zmq::sockopt::maxmsgsize, static_cast<int64_t>(reply_bytes));
    socket.set(zmq::sockopt::ipv6, endpoint.starts_with("tcp://["));
    if (keys) {
      socket.set(zmq::sockopt::curve_serverkey, keys->server_key);
      socket.set(zmq::sockopt::curve_publickey, keys->own.public_key);
      socket.set(zmq::sockopt::curve_secretkey, keys->own.secret_key);
    }
    socket.connect(endpoint);
  } catch (const zmq::error_t& error) {
    throw InputError("cannot connect to {}: {}; write ipc://DIR/troupe.sock or tcp://HOST:PORT", endpoint,
                     error.what());
  }
}

struct ServiceClient::Connection {
  Connection(const std::string& endpoint, const std::optional<ClientKeys>& keys) {
    connect_to_service(socket, endpoint, keys, reply_limits.bytes);
  }

  std::optional<std::string> exchange(const std::string& frame, Clock::time_point deadline) {
    bool sent = false;
    for (Clock::time_point now = Clock::now(); now < deadline; now = Clock::now()) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now).count();
      const int timeout = static_cast<int>(std::min<int64_t>(left, 60'000));
      try {
        socket.set(zmq::sockopt::sndtimeo, timeout);
        socket.set(zmq::sockopt::rcvtimeo, timeout);
        if (!sent) {
          sent = socket.send(zmq::buffer(frame), zmq::send_flags::none).has_value();
        } else if (zmq::message_t reply; socket.recv(reply)) {
          return reply.to_string();
        }
      } catch (const zmq::error_t& error) {
        if (error.num() != EINTR) throw RunError("cannot reach the service: {}", error.what());
      }
    }
    return std::nullopt;
  }

  zmq::context_t context;
  zmq::socket_t socket{context, zmq::socket_type::req};
};

ServiceClient::ServiceClient(std::string endpoint, std::optional<ClientKeys> keys,
                             std::chrono::milliseconds timeout)
    : endpoint_(std::move(endpoint)), keys_(std::move(keys)), timeout_(timeout) {
  if (endpoint_.starts_with("tcp://") && !keys_)
    throw InputError("{} needs the service's public key and a pair of your own; `troupe keys` makes one",
                     endpoint_);
  if (keys_ && !(is_curve_key(keys_->server_key) && is_curve_key(keys_->own.public_key) &&
                 is_curve_key(keys_->own.secret_key)))
    throw InputError("a CURVE key has 40 characters of Z85; `troupe keys` makes a pair");
  connection_ = std::make_unique<Connection>(endpoint_, keys_);
}

ServiceClient::~ServiceClient() = default;

Json ServiceClient::ask(Json request) {
  request.emplace("version", 1);
  const std::chrono::milliseconds patience = timeout_ + wait_in(request);
  // A REQ socket that has missed a reply is of no more use.
  std::unique_ptr<Connection> connection =
      connection_ ? std::move(connection_) : std::make_unique<Connection>(endpoint_, keys_);
  const std::optional<std::string> frame = connection->exchange(pack_json(request), Clock::now() + patience);
  if (!frame) {
    throw RunError("the service at {} did not reply within {:g} s; check that `troupe serve` is running{}",
                   endpoint_, std::chrono::duration<double>(patience).count(),
                   keys_ ? ", that it lists your key, and that you have its key" : "");
  }
  connection_ = std::move(connection);
  try {
    Json reply = unpack_json(*frame, reply_limits);
    if (!reply.contains("ok") || !reply["ok"].is_boolean()) throw InputError("its reply has no `ok`");
    return reply;
  } catch (const InputError& error) {
    throw RunError("{} is not troupe's service: {}", endpoint_, error.what());
  }
}

}  // namespace troupe
