#include "actors/supervisor/remote_nodes.hpp"

#include <fmt/format.h>

#include "comm/control/addresses.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

// Says how another machine's facts differ from machine 0's, if they do.
std::optional<std::string> find_difference(const machines::Facts& own, int64_t machine,
                                           const machines::Facts& theirs) {
  std::vector<std::string> differences;
  for (const auto& [name, value] : own) {
    const std::string other = theirs.contains(name) ? theirs.at(name) : "unknown";
    if (other != value)
      differences.push_back(
          fmt::format("{} is '{}' on machine 0 and '{}' on machine {}", name, value, other, machine));
  }
  if (differences.empty()) return std::nullopt;
  return fmt::format("{}; all machines need the same version, settings, model and data",
                     fmt::join(differences, ", and "));
}

}  // namespace

RemoteNodes::RemoteNodes(const JobSetup& setup, const Environment& environment,
                         const MachineListener& listener)
    : setup_(setup) {
  rendezvous_file_.emplace(setup.settings.output_dir, environment);
  const int64_t port = setup.settings.main_process_port;
  link_.emplace(
      0,
      fmt::format("tcp://{}:{}", setup.launch.is_one_host() ? "127.0.0.1" : "*",
                  port == 0 ? "*" : std::to_string(port)),
      rendezvous_file_->keys(),
      MachineLink::Listener{[listener](int64_t machine, std::string frame) {
                              listener.send(message::MachineSaid{machine, std::move(frame)});
                            },
                            [listener](int64_t machine) { listener.send(message::MachineSilent{machine}); }});
  const std::string& endpoint = link_->endpoint();
  rendezvous_file_->post(setup.launch.main_address.empty() ? host_name() : setup.launch.main_address,
                         std::stoi(endpoint.substr(endpoint.rfind(':') + 1)));
}

std::optional<std::string> RemoteNodes::admit(int64_t machine, const machines::Join& join) {
  const bool is_new = joined_.emplace(machine, join).second;
  if (missing().empty()) rendezvous_file_.reset();
  if (!is_new) return fmt::format("two processes are machine {}; give each its own machine_rank", machine);
  return find_difference(setup_.facts(), machine, join.facts);
}

std::vector<int64_t> RemoteNodes::missing() const {
  std::vector<int64_t> machines;
  for (int64_t machine = 1; machine < setup_.launch.machines; ++machine) {
    if (!joined_.contains(machine)) machines.push_back(machine);
  }
  return machines;
}

std::vector<std::vector<std::string>> RemoteNodes::gpu_ids() const {
  std::vector<std::vector<std::string>> ids;
  ids.reserve(joined_.size());
  for (const auto& [machine, join] : joined_) ids.push_back(join.gpus);
  return ids;
}

// On its own host, a host's name may stand for loopback.
std::string RemoteNodes::main_address() const {
  for (const auto& [machine, join] : joined_) {
    if (!is_loopback(join.main_address)) return join.main_address;
  }
  return "127.0.0.1";
}

bool RemoteNodes::note_prepared(int64_t machine, const machines::Prepared& prepared) {
  if (const std::optional<std::string> refusal = find_difference(expected_, machine, prepared.facts))
    throw InputError("{}", *refusal);
  return ++machines_prepared_ == setup_.launch.machines;
}

void RemoteNodes::tell_all(const machines::Order& order) {
  for (const auto& [machine, join] : joined_) tell(machine, order);
}

}  // namespace troupe
