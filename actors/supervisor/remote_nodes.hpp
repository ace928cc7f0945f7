// The other machines as machine 0 sees them: it writes their rendezvous file, compares them with itself, and
// gives them orders.
#pragma once

#include "actors/protocol.hpp"
#include "actors/supervisor/rendezvous_file.hpp"
#include "comm/control/machine_link.hpp"
#include "job/setup/job_setup.hpp"

namespace troupe {

class RemoteNodes {
 public:
  // Listens on loopback alone if all machines are on this host. Throws InputError or RunError.
  RemoteNodes(const JobSetup& setup, const Environment& environment, const MachineListener& listener);

  // Records that the machine has joined. Returns the reason to refuse the job, if there is one.
  std::optional<std::string> admit(int64_t machine, const machines::Join& join);
  void note_gone(int64_t machine) { joined_.try_emplace(machine); }
  std::vector<int64_t> missing() const;

  // Once no machine is missing: each machine's GPU ids, and the address at which they reach machine 0.
  std::vector<std::vector<std::string>> gpu_ids() const;
  std::string main_address() const;

  // What this machine has prepared, which the others must match.
  void expect(machines::Facts facts) { expected_ = std::move(facts); }
  // Returns whether all are now prepared. Throws InputError if the machine has another model or other data.
  bool note_prepared(int64_t machine, const machines::Prepared& prepared);

  void tell(int64_t machine, const machines::Order& order) { link_->send(machine, machines::encode(order)); }
  void tell_all(const machines::Order& order);

 private:
  const JobSetup& setup_;
  std::optional<RendezvousFile> rendezvous_file_;
  std::optional<MachineLink> link_;
  std::map<int64_t, machines::Join> joined_;
  machines::Facts expected_;
  int64_t machines_prepared_ = 1;
};

}  // namespace troupe
