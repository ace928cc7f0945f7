#include "api/cli/service_call.hpp"

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "api/cli/printable.hpp"
#include "core/file.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int tries = 3;
// The service drops a larger request without a word.
constexpr size_t largest_answered_request = 4 << 20;

std::chrono::milliseconds span_of(double seconds) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

ServiceOptions completed(ServiceOptions options, const Environment& environment) {
  const auto fill = [&](std::string& field, const char* variable) {
    if (field.empty()) field = environment.get(variable).value_or("");
  };
  if (options.state_dir.empty() && options.endpoint.empty()) {
    fill(options.state_dir, "TROUPE_STATE_DIR");
    fill(options.endpoint, "TROUPE_ENDPOINT");
  }
  if (options.state_dir.empty() == options.endpoint.empty()) {
    throw InputError(
        "name one service, with either --state_dir DIR or --endpoint tcp://HOST:PORT, or else with either "
        "TROUPE_STATE_DIR or TROUPE_ENDPOINT");
  }
  if (options.endpoint.empty()) options.endpoint = service_endpoint_in(options.state_dir);
  if (options.endpoint.starts_with("tcp://")) {
    fill(options.server_key, "TROUPE_SERVER_KEY");
    fill(options.client_key, "TROUPE_CLIENT_KEY");
  }
  return options;
}

std::optional<ClientKeys> keys_of(const ServiceOptions& options) {
  if (!options.endpoint.starts_with("tcp://")) {
    if (options.server_key.empty() && options.client_key.empty()) return std::nullopt;
    throw InputError("--server_key and --client_key are for a tcp:// endpoint; leave them out for {}",
                     options.endpoint);
  }
  if (options.server_key.empty() || options.client_key.empty()) {
    throw InputError(
        "{} needs --server_key, the service's .key file, and --client_key, your .key_secret file; `troupe "
        "keys NAME` makes a pair",
        options.endpoint);
  }
  return ClientKeys{read_certificate(options.server_key).public_key,
                    read_secret_certificate(options.client_key)};
}

// ZeroMQ would say nothing for the whole timeout. The short wait is for a service that is just starting.
void await_socket(const ServiceOptions& options) {
  constexpr std::string_view scheme = "ipc://";
  if (!options.endpoint.starts_with(scheme)) return;
  const std::string path = options.endpoint.substr(scheme.size());
  const auto deadline = Clock::now() + span_of(std::min(options.timeout, 5.0));
  while (::access(path.c_str(), W_OK) != 0) {
    if (errno != ENOENT)
      throw RunError("cannot use {}: {}; run as the service's user, or use TCP", path, system_reason());
    if (Clock::now() > deadline)
      throw RunError("no service listens on {}; start one with `troupe serve --state_dir DIR`", path);
    std::this_thread::sleep_for(20ms);
  }
}

}  // namespace

std::string wire_text(std::string_view name, const std::string& text) {
  if (tokenizer::find_invalid_utf8(text) == std::string_view::npos) return text;
  throw InputError("{} is '{}', which is not UTF-8; the service takes no other text, so rename it", name,
                   printable(text));
}

ServiceCall::ServiceCall(const ServiceOptions& options, const Environment& environment)
    : options_(completed(options, environment)),
      client_(options_.endpoint, keys_of(options_), span_of(options_.timeout / tries)) {
  await_socket(options_);
}

Json ServiceCall::ask(const Json& request) {
  if (const size_t bytes = pack_json(request).size(); bytes > largest_answered_request)
    throw InputError("the request has {} bytes, and the service takes 256 KiB; shorten its settings", bytes);
  const auto deadline = Clock::now() + span_of(options_.timeout);
  int silences = 0;
  for (auto pause = 50ms;; pause = std::min(2 * pause, 2000ms)) {
    Json reply;
    try {
      reply = client_.ask(request);
    } catch (const RunError&) {
      if (++silences < tries) continue;
      throw RunError(
          "{} did not answer within --timeout, {} s; check that the service runs{}", options_.endpoint,
          options_.timeout,
          options_.client_key.empty() ? "" : ", that --server_key is its key, and that it lists yours");
    }
    if (reply.at("ok") == true) return reply;
    const Json& code = reply.at("error").at("code");
    const std::string message = printable_lines(reply.at("error").at("message").get<std::string>());
    if (code != "busy" && code != "unavailable") throw InputError("{}", message);
    if (Clock::now() + pause > deadline) throw RunError("{}", message);
    std::this_thread::sleep_for(pause);
  }
}

int64_t ServiceCall::id_of(const std::string& job) {
  constexpr size_t most_digits = 18;
  if (job.empty()) throw InputError("the job is empty; give its id or its name");
  if (job.size() <= most_digits && job.find_first_not_of("0123456789") == std::string::npos)
    return std::stoll(job);
  return ask({{"op", "find"}, {"name", wire_text("the job's name", job)}}).at("job_id");
}

}  // namespace troupe
