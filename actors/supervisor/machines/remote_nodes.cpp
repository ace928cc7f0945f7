#include "actors/supervisor/machines/remote_nodes.hpp"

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

std::string claimed_twice(int64_t machine) {
  return fmt::format("two processes are machine {}; give each its own machine_rank", machine);
}

}  // namespace

RemoteNodes::RemoteNodes(const JobSetup& setup, const Environment& environment,
                         const MachineListener& listener)
    : setup_(setup) {
  rendezvous_file_.emplace(setup.settings.output_dir, environment);
  keys_ = rendezvous_file_->keys();
  const int64_t port = setup.settings.main_process_port;
  link_.emplace(0,
                fmt::format("tcp://{}:{}", setup.launch.is_one_host() ? "127.0.0.1" : "*",
                            port == 0 ? "*" : std::to_string(port)),
                keys_,
                MachineLink::Listener{[listener](int64_t peer, std::string frame) {
                                        listener.send(message::MachineSaid{peer, std::move(frame)});
                                      },
                                      [listener](int64_t peer, bool hung_up) {
                                        listener.send(message::MachineSilent{peer, hung_up});
                                      }});
  const std::string& endpoint = link_->endpoint();
  rendezvous_file_->post(setup.launch.main_address.empty() ? host_name() : setup.launch.main_address,
                         std::stoi(endpoint.substr(endpoint.rfind(':') + 1)));
}

std::optional<int64_t> RemoteNodes::machine_of(int64_t peer) const {
  const auto node = nodes_.find(MachineLink::machine_of(peer));
  return node != nodes_.end() && node->second.peer == peer ? std::optional(node->first) : std::nullopt;
}

std::optional<std::string> RemoteNodes::admit(int64_t peer, const machines::Join& join) {
  const int64_t machine = MachineLink::machine_of(peer);
  const Node node{peer, join.main_address};
  if (!nodes_.emplace(machine, node).second) {
    waiting_.emplace(machine, node);
    return claimed_twice(machine);
  }
  return find_difference(setup_.facts(), machine, join.facts);
}

std::vector<int64_t> RemoteNodes::missing() const {
  std::vector<int64_t> machines;
  for (int64_t machine = 1; machine < setup_.launch.machines; ++machine) {
    if (!nodes_.contains(machine)) machines.push_back(machine);
  }
  return machines;
}

// The process that it replaces may be dead, and not yet missed.
std::optional<std::string> RemoteNodes::readmit(int64_t peer, const machines::Join& join) {
  const int64_t machine = MachineLink::machine_of(peer);
  std::optional<std::string> refusal = find_difference(setup_.facts(), machine, join.facts);
  if (!refusal && !setup_.settings.is_elastic()) refusal = claimed_twice(machine);
  const Node node{peer, join.main_address};
  if (refusal) {
    tell_peer(peer, machines::End{machines::End::Cause::bad_input, *refusal});
  } else if (nodes_.emplace(machine, node).second) {
    tell(machine, machines::Prepare{});
  } else {
    waiting_.emplace(machine, node);
  }
  return refusal;
}

void RemoteNodes::dismiss(int64_t machine, const machines::End& end) {
  tell(machine, end);
  nodes_.erase(machine);
  if (auto successor = waiting_.extract(machine)) {
    nodes_.emplace(machine, std::move(successor.mapped()));
    tell(machine, machines::Prepare{});
  }
}

void RemoteNodes::forget(int64_t peer) {
  std::erase_if(waiting_, [&](const auto& entry) { return entry.second.peer == peer; });
}

// On its own host, a host's name may stand for loopback.
std::string RemoteNodes::main_address() const {
  for (const auto& [machine, node] : nodes_) {
    if (!is_loopback(node.main_address)) return node.main_address;
  }
  return "127.0.0.1";
}

std::optional<std::string> RemoteNodes::note_prepared(int64_t machine, const machines::Prepared& prepared) {
  std::optional<std::string> difference = find_difference(expected_, machine, prepared.facts);
  nodes_.at(machine).is_prepared = !difference;
  return difference;
}

std::vector<int64_t> RemoteNodes::prepared() const {
  std::vector<int64_t> machines;
  for (const auto& [machine, node] : nodes_) {
    if (node.is_prepared) machines.push_back(machine);
  }
  return machines;
}

void RemoteNodes::tell_all(const machines::Order& order) {
  for (const auto& [machine, node] : nodes_) tell_peer(node.peer, order);
  if (!std::holds_alternative<machines::End>(order)) return;
  for (const auto& [machine, node] : waiting_) tell_peer(node.peer, order);
}

}  // namespace troupe
