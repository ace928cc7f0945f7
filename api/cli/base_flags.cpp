#include "api/cli/base_flags.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <spdlog/logger.h>
#include <sys/socket.h>
#include <unistd.h>

#include <numeric>

#include "comm/control/addresses.hpp"
#include "config/byte_count.hpp"
#include "config/mesh.hpp"
#include "config/resolution.hpp"
#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe {
namespace {

constexpr int64_t highest_lora_rank = 1024;
constexpr int64_t largest_flag_count = 1'000'000;

void refuse_flags_without_base(const ServeCommand& command) {
  std::vector<std::string> idle;
  for (const auto& [name, is_given] : {std::pair{"tinker_port", command.tinker_port.has_value()},
                                       {"tinker_host", command.tinker_host.has_value()},
                                       {"max_lora_rank", command.max_lora_rank.has_value()},
                                       {"resident_lora_ranks", command.resident_lora_ranks.has_value()},
                                       {"adapter_host_memory", command.adapter_host_memory.has_value()},
                                       {"max_models", command.max_models.has_value()}}) {
    if (is_given) idle.emplace_back(name);
  }
  for (const auto& flag : command.flags) {
    if (flag.first != "use_cpu") idle.push_back(flag.first);
  }
  if (idle.empty()) return;
  throw InputError("--{} {} only the step service; add --base_model MODEL. A job brings its own settings",
                   fmt::join(idle, ", --"), idle.size() == 1 ? "concerns" : "concern");
}

GivenSettings settings_of_base(const std::string& model, GivenSettings given) {
  if (model.empty()) throw InputError("base_model is empty; give a model's folder, or its name on the hub");
  given["model_name_or_path"] = {model, "--base_model"};
  given = expand_settings(given);
  const Settings layout = parse_settings(given);
  const int64_t ranks =
      layout.tensor_parallel_size * std::lcm(layout.sequence_parallel_size, layout.expert_parallel_size);
  given.emplace("num_processes", GivenValue{std::to_string(ranks), "the layout"});
  const Mesh checked(parse_settings(given));
  return given;
}

ResidentOptions room_in(const ServeCommand& command) {
  ResidentOptions room{.resident_lora_ranks = command.resident_lora_ranks};
  room.max_lora_rank = command.max_lora_rank;
  check_range("max_lora_rank", room.max_lora_rank.value_or(1), 1, highest_lora_rank);
  check_range("resident_lora_ranks", room.resident_lora_ranks.value_or(1), 1, largest_flag_count);
  if (const std::optional<std::string>& text = command.adapter_host_memory)
    room.adapter_host_bytes = *text == "0" ? 0 : parse_bytes("adapter_host_memory", *text);
  return room;
}

}  // namespace

void check_range(std::string_view flag, int64_t value, int64_t low, int64_t high) {
  if (value < low || value > high)
    throw InputError("{} is {}; it takes a number from {} to {}", flag, value, low, high);
}

std::optional<service::BaseOptions> base_options_in(const ServeCommand& command) {
  if (!command.base_model) {
    refuse_flags_without_base(command);
    return std::nullopt;
  }
  if (command.tinker_host && !command.tinker_port)
    throw InputError("tinker_host needs --tinker_port; give a port, or 0 for any");
  check_range("tinker_port", command.tinker_port.value_or(0), 0, 65535);
  const int64_t max_models = command.max_models.value_or(1024);
  check_range("max_models", max_models, 1, largest_flag_count);
  return service::BaseOptions{settings_of_base(*command.base_model, command.flags), room_in(command),
                              max_models};
}

// It binds without listening, so no client takes the service for ready.
void check_tinker_address(const std::string& host, int port, spdlog::logger& log) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0)
    throw InputError("tinker_host is '{}'; it takes an IP address, such as 127.0.0.1 or 0.0.0.0", host);
  const int probe = ::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  const bool is_free = probe >= 0 && ::setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                       ::bind(probe, found->ai_addr, found->ai_addrlen) == 0;
  const std::string reason = system_reason();
  if (probe >= 0) ::close(probe);
  ::freeaddrinfo(found);
  if (!is_free) {
    throw InputError(
        "the Tinker gateway cannot listen on {}:{}: {}; give another tinker_port, or 0 for any, and a "
        "tinker_host of this machine",
        host, port, reason);
  }
  if (!is_loopback(host) && host != "::1") {
    log.warn(
        "tinker_host {} is open to the network, and the traffic is plain HTTP, keys included; put a TLS "
        "proxy or a tunnel in front of it",
        host);
  }
}

std::string with_base_flag(std::string message) {
  constexpr std::string_view setting = "model_name_or_path";
  for (size_t at = message.find(setting); at != std::string::npos; at = message.find(setting, at + 1)) {
    // adapter_config.json has a key that ends in the setting's name.
    if (at == 0 || message[at - 1] != '_') message.replace(at, setting.size(), "base_model");
  }
  return message;
}

}  // namespace troupe
