#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include "actors/service/server.hpp"
#include "api/cli/base_flags.hpp"
#include "api/cli/commands.hpp"
#include "api/cli/error_output.hpp"
#include "api/cli/interruption.hpp"
#include "api/cli/json_output.hpp"
#include "api/dashboard/dashboard.hpp"
#include "api/tinker/tinker_gateway.hpp"
#include "comm/control/curve_keys.hpp"
#include "comm/control/packed_json.hpp"
#include "config/byte_count.hpp"
#include "config/setting_value.hpp"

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

// So that one key cannot fill the queue. Ten sweeps of the largest size fit.
constexpr int64_t usual_queued_per_key = 1000;

void check_tcp_flags(const ServeCommand& command) {
  if (command.listen.empty()) {
    if (command.server_key.empty() && command.client_keys.empty() && command.allow_dir.empty() &&
        command.allow_read_dir.empty() && !command.allow_hub && !command.allow_hub_token &&
        !command.allow_python && !command.max_slots_per_key && !command.max_queued_per_key &&
        !command.max_disk_per_key && !command.max_priority)
      return;
    throw InputError(
        "server_key, client_keys, the allow flags and the quotas concern only TCP clients; add --listen, or "
        "leave them out");
  }
  if (command.allow_hub_token && !command.allow_hub)
    throw InputError("allow_hub_token has no effect without --allow_hub; give both, or neither");
  if (!command.listen.starts_with("tcp://"))
    throw InputError("listen is '{}'; it takes tcp://ADDRESS:PORT, such as tcp://0.0.0.0:7447",
                     command.listen);
  if (command.server_key.empty() || command.client_keys.empty() || command.allow_dir.empty()) {
    throw InputError(
        "listen needs --server_key FILE.key_secret, --client_keys FOLDER with each client's .key file, and "
        "--allow_dir FOLDER for their jobs; `troupe keys NAME` makes keys");
  }
}

void check_flags(const ServeCommand& command) {
  if (command.state_dir.empty())
    throw InputError("state_dir is missing; name a folder for the service's jobs and socket");
  check_range("slots", command.slots, 0, command.executor == "slurm" ? 1'000'000 : 1024);
  check_range("max_queued", command.max_queued, 1, 1'000'000);
  check_range("keep_jobs", command.keep_jobs, 1, 100'000'000);
  check_range("dashboard_port", command.dashboard_port, 0, 65535);
  check_tcp_flags(command);
}

service::Quotas quotas_in(const ServeCommand& command) {
  service::Quotas quotas{.slots = command.max_slots_per_key,
                         .queued_jobs = command.max_queued_per_key.value_or(usual_queued_per_key)};
  if (command.max_disk_per_key)
    quotas.disk_bytes = parse_bytes("max_disk_per_key", *command.max_disk_per_key);
  quotas.priority = command.max_priority.value_or(quotas.priority);
  check_range("max_slots_per_key", quotas.slots.value_or(1), 1, 1'000'000);
  check_range("max_queued_per_key", *quotas.queued_jobs, 1, 1'000'000);
  check_range("max_priority", quotas.priority, -1000, 1000);
  return quotas;
}

std::optional<service::SlurmOptions> slurm_options_in(const ServeCommand& command, bool use_cpu) {
  if (command.executor != "slurm") {
    if (command.slurm == service::SlurmOptions{}) return std::nullopt;
    throw InputError("the slurm flags have no effect on this host; add --executor slurm, or leave them out");
  }
  if (command.base_model)
    throw InputError("base_model runs on the service's own host; serve it apart from --executor slurm");
  if (use_cpu && command.slurm.gpus_per_node > 0)
    throw InputError("use_cpu leaves the GPUs alone, but slurm_gpus_per_node asks for {}; drop one",
                     command.slurm.gpus_per_node);
  return command.slurm;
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
  const auto use_cpu = command.flags.find("use_cpu");
  service::ServerOptions options{
      .state_dir = command.state_dir,
      .slots = command.slots,
      .use_cpu = use_cpu != command.flags.end() && truth_of("use_cpu", use_cpu->second),
      .max_queued = command.max_queued,
      .keep_jobs = command.keep_jobs,
      .quotas = quotas_in(command),
      .environment = environment,
      .worker_program = this_program(),
      .version = TROUPE_VERSION,
      .base = base_options_in(command)};
  options.slurm = slurm_options_in(command, options.use_cpu);
  if (command.listen.empty()) return options;
  options.sharing = {command.allow_dir,
                     command.allow_read_dir,
                     {command.allow_hub, command.allow_hub_token, command.allow_python}};
  options.sharing.secrets = {command.state_dir, command.server_key, command.client_keys};
  if (!command.slurm.dir.empty()) options.sharing.secrets.emplace_back(command.slurm.dir);
  options.sharing.check();
  options.tcp = {command.listen, read_secret_certificate(command.server_key).secret_key,
                 read_client_keys(command.client_keys)};
  for (const auto& [key, name] : options.tcp->names) options.sharing.clients.push_back(name);
  return options;
}

// Each is empty if that part is off.
struct WebAddresses {
  std::string dashboard_url;
  std::string tinker_url;
  std::string tinker_key_file;
};

void announce(const service::Server& service, const WebAddresses& web, bool as_json, spdlog::logger& log) {
  if (!web.dashboard_url.empty()) log.info("Dashboard: {}", web.dashboard_url);
  if (!web.tinker_url.empty())
    log.info("Tinker API: {}, with the key in {}", web.tinker_url, web.tinker_key_file);
  const std::string& tcp = service.tcp_endpoint();
  log.info("Listening on {}{}", service.endpoint(), tcp.empty() ? "" : " and " + tcp);
  if (!as_json) return;
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  print_json({{"endpoint", service.endpoint()},
              {"tcp_endpoint", or_null(tcp)},
              {"dashboard", or_null(web.dashboard_url)},
              {"tinker_url", or_null(web.tinker_url)},
              {"tinker_key_file", or_null(web.tinker_key_file)}});
  std::fflush(stdout);
}

void serve(const ServeCommand& command, const Environment& environment) {
  const service::ServerOptions options = options_for(command, environment);
  spdlog::logger log("service", std::make_shared<ServiceSink>());
  log.set_pattern("%Y-%m-%d %H:%M:%S %l: %v");
  const Interruption interruption;
  service::Server service(options, log);
  std::optional<Dashboard> dashboard;
  if (!command.no_dashboard)
    dashboard.emplace(service.endpoint(), command.dashboard_port, options.state_dir / "dashboard.token");
  WebAddresses web{.dashboard_url = dashboard ? dashboard->url() : ""};
  const std::string host = command.tinker_host.value_or("127.0.0.1");
  // A download may take an hour, so these faults are looked for before it.
  if (command.tinker_port) {
    web.tinker_key_file = fs::absolute(options.state_dir / "tinker_api_key");
    read_or_create_tinker_keys(web.tinker_key_file);
    check_tinker_address(host, *command.tinker_port, log);
  }
  const steps::CallAddress desk =
      options.base ? service.start_base(interruption.token()) : steps::CallAddress{};
  std::optional<TinkerGateway> tinker;
  if (command.tinker_port) {
    tinker.emplace(host, *command.tinker_port, web.tinker_key_file, desk);
    web.tinker_url = fmt::format(
        "http://{}:{}", host.find(':') == std::string::npos ? host : "[" + host + "]", tinker->port());
  }
  announce(service, web, command.json, log);
  service.run(interruption.token());
}

}  // namespace

void run_command(const ServeCommand& command, const Environment& environment) {
  try {
    serve(command, environment);
  } catch (const JobStopped&) {
    ErrorOutput().write("Stopped before the base model was loaded.\n");
  } catch (const InputError& error) {
    throw InputError("{}", with_base_flag(error.what()));
  }
}

}  // namespace troupe
