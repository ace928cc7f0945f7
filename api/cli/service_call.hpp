// How the client commands find a service, and get an answer from it.
#pragma once

#include <string>

#include "comm/control/service_client.hpp"
#include "core/environment.hpp"

namespace troupe {

// Each field is the flag of its name. The environment fills in those that are empty.
struct ServiceOptions {
  std::string state_dir;
  std::string endpoint;
  std::string server_key;  // A .key file.
  std::string client_key;  // A .key_secret file.
  double timeout = 30;     // Seconds, for all tries of one request.
};

// Throws InputError unless the text is UTF-8. The wire would replace other bytes, and a path would then name
// another file.
std::string wire_text(std::string_view name, const std::string& text);

class ServiceCall {
 public:
  // Throws InputError for options that name no service, and RunError if a local one has no socket.
  ServiceCall(const ServiceOptions& options, const Environment& environment);

  // Returns a reply that is not a refusal. It sends the request again after silence or "try again later", so
  // that must be safe. Throws InputError if the request is at fault, and RunError if the service is.
  Json ask(const Json& request);

  // A job is given by its id, or else by its name.
  int64_t id_of(const std::string& job);

  bool is_local() const { return options_.endpoint.starts_with("ipc://"); }

 private:
  const ServiceOptions options_;  // With its endpoint.
  ServiceClient client_;
};

}  // namespace troupe
