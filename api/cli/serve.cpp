#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include "actors/service/server.hpp"
#include "api/cli/commands.hpp"
#include "api/cli/error_output.hpp"
#include "api/cli/interruption.hpp"
#include "api/cli/json_output.hpp"
#include "api/dashboard/dashboard.hpp"
#include "comm/control/curve_keys.hpp"
#include "comm/control/packed_json.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

class ServiceSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    output_.write({line.data(), line.size()});
  }
  void flush_() override {}

  ErrorOutput output_;
};

void check_range(std::string_view flag, int64_t value, int64_t low, int64_t high) {
  if (value < low || value > high)
    throw InputError("{} is {}; it takes a number from {} to {}", flag, value, low, high);
}

void check_flags(const ServeCommand& command) {
  if (command.state_dir.empty())
    throw InputError("state_dir is missing; name a folder for the service's jobs and socket");
  check_range("slots", command.slots, 0, 1024);
  check_range("max_queued", command.max_queued, 1, 1'000'000);
  check_range("keep_jobs", command.keep_jobs, 1, 100'000'000);
  check_range("dashboard_port", command.dashboard_port, 0, 65535);
  if (command.listen.empty()) {
    if (command.server_key.empty() && command.client_keys.empty() && command.allow_dir.empty() &&
        command.allow_read_dir.empty() && !command.allow_hub && !command.allow_python)
      return;
    throw InputError(
        "server_key, client_keys and the allow flags concern only TCP clients; add --listen, or leave them "
        "out");
  }
  if (!command.listen.starts_with("tcp://"))
    throw InputError("listen is '{}'; it takes tcp://ADDRESS:PORT, such as tcp://0.0.0.0:7447",
                     command.listen);
  if (command.server_key.empty() || command.client_keys.empty() || command.allow_dir.empty()) {
    throw InputError(
        "listen needs --server_key FILE.key_secret, --client_keys FOLDER with each client's .key file, and "
        "--allow_dir FOLDER for their jobs; `troupe keys NAME` makes keys");
  }
}

std::map<std::string, std::string> read_client_keys(const fs::path& folder) {
  std::map<std::string, std::string> names;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    if (entry.path().extension() != ".key") continue;
    const std::string name = entry.path().stem();
    if (as_utf8(name) != name)
      throw InputError("the name of {} is not UTF-8; rename it", entry.path().string());
    const auto [earlier, is_new] = names.emplace(read_certificate(entry).public_key, name);
    if (!is_new)
      throw InputError("{} has the same key as {}.key; remove one", entry.path().string(), earlier->second);
  }
  if (names.empty())
    throw InputError("client_keys {} is not a folder with .key files; copy each client's there",
                     folder.string());
  return names;
}

service::ServerOptions options_for(const ServeCommand& command, const Environment& environment) {
  check_flags(command);
  service::ServerOptions options{
      .state_dir = command.state_dir,
      .slots = command.slots,
      .use_cpu = command.use_cpu,
      .max_queued = command.max_queued,
      .keep_jobs = command.keep_jobs,
      .confinement = {command.allow_dir, command.allow_read_dir, command.allow_hub, command.allow_python},
      .environment = environment,
      .worker_program = this_program(),
      .version = TROUPE_VERSION};
  if (command.listen.empty()) return options;
  for (const std::string& secret : {command.state_dir, command.server_key, command.client_keys}) {
    if (options.confinement.can_read(secret))
      throw InputError("{} is in a folder that TCP clients' jobs may use; move it, or allow other folders",
                       secret);
  }
  options.tcp = {command.listen, read_secret_certificate(command.server_key).secret_key,
                 read_client_keys(command.client_keys)};
  return options;
}

void announce(const service::Server& service, const std::string& dashboard_url, bool as_json,
              spdlog::logger& log) {
  if (!dashboard_url.empty()) log.info("Dashboard: {}", dashboard_url);
  const std::string& tcp = service.tcp_endpoint();
  log.info("Listening on {}{}", service.endpoint(), tcp.empty() ? "" : " and " + tcp);
  if (!as_json) return;
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  print_json({{"endpoint", service.endpoint()},
              {"tcp_endpoint", or_null(tcp)},
              {"dashboard", or_null(dashboard_url)}});
  std::fflush(stdout);
}

}  // namespace

void run_command(const ServeCommand& command, const Environment& environment) {
  const service::ServerOptions options = options_for(command, environment);
  spdlog::logger log("service", std::make_shared<ServiceSink>());
  log.set_pattern("%Y-%m-%d %H:%M:%S %l: %v");
  const Interruption interruption;
  service::Server service(options, log);
  std::optional<Dashboard> dashboard;
  if (!command.no_dashboard)
    dashboard.emplace(service.endpoint(), command.dashboard_port, options.state_dir / "dashboard.token");
  announce(service, dashboard ? dashboard->url() : "", command.json, log);
  service.run(interruption.token());
}

}  // namespace troupe
