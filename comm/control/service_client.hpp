// A blocking client of `troupe serve`. docs/protocol.md has the requests and replies.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "comm/control/curve_keys.hpp"
#include "comm/control/packed_json.hpp"

namespace zmq {
class socket_t;
}

namespace troupe {

struct ClientKeys {
  std::string server_key;  // Public.
  CurveKeys own;           // With its secret.
};

// "ipc://DIR/troupe.sock". Throws InputError if that is too long for a socket.
std::string service_endpoint_in(const std::filesystem::path& state_dir);

// Does not wait for the service. Throws InputError for a bad endpoint.
void connect_to_service(zmq::socket_t& socket, const std::string& endpoint,
                        const std::optional<ClientKeys>& keys, size_t reply_bytes);

// For one thread at a time.
class ServiceClient {
 public:
  // Does not wait for the service. Throws InputError for a bad endpoint or key, and for TCP without keys.
  explicit ServiceClient(std::string endpoint, std::optional<ClientKeys> keys = {},
                         std::chrono::milliseconds timeout = std::chrono::seconds(30));
  ~ServiceClient();

  // Adds the version, and returns the reply, which may be a refusal. Throws RunError if none comes within the
  // timeout plus the request's `wait`; the client can then be used again.
  Json ask(Json request);

 private:
  struct Connection;

  const std::string endpoint_;
  const std::optional<ClientKeys> keys_;
  const std::chrono::milliseconds timeout_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace troupe
