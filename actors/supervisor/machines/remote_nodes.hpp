// The other machines as machine 0 sees them: it writes their rendezvous file, compares them with itself, and
// gives them orders. In an elastic job they may go and come back.
#pragma once

#include "actors/protocol.hpp"
#include "actors/supervisor/machines/rendezvous_file.hpp"
#include "comm/control/machine_link.hpp"
#include "job/setup/job_setup.hpp"

namespace troupe {

class RemoteNodes {
 public:
  // Listens on loopback alone if all machines are on this host. Throws InputError or RunError.
  RemoteNodes(const JobSetup& setup, const Environment& environment, const MachineListener& listener);

  const ChannelKeys& keys() const { return keys_; }
  void close_rendezvous() { rendezvous_file_.reset(); }

  // The machine whose place this peer holds, if it holds one.
  std::optional<int64_t> machine_of(int64_t peer) const;

  // Before the job starts. admit() returns the reason to refuse the job, if there is one.
  std::optional<std::string> admit(int64_t peer, const machines::Join& join);
  void note_gone(int64_t peer) { nodes_.try_emplace(MachineLink::machine_of(peer), Node{peer}); }
  std::vector<int64_t> missing() const;

  // Once it has started. The peer is told to prepare as soon as its machine's place is free. Returns why it
  // was turned away, if it was.
  std::optional<std::string> readmit(int64_t peer, const machines::Join& join);
  // Tells the machine, which may yet be there, how its part has ended, and frees its place.
  void dismiss(int64_t machine, const machines::End& end);
  // For a peer that holds no place.
  void forget(int64_t peer);

  // The address at which the machines reach machine 0.
  std::string main_address() const;

  // What this machine has prepared, which the others must match.
  void expect(machines::Facts facts) { expected_ = std::move(facts); }
  // Returns how the machine's model or data differ, if they do.
  std::optional<std::string> note_prepared(int64_t machine, const machines::Prepared& prepared);
  std::vector<int64_t> prepared() const;

  void tell(int64_t machine, const machines::Order& order) { tell_peer(nodes_.at(machine).peer, order); }
  // An End also reaches those that wait for a place.
  void tell_all(const machines::Order& order);

 private:
  struct Node {
    int64_t peer = 0;
    std::string main_address;
    bool is_prepared = false;
  };

  void tell_peer(int64_t peer, const machines::Order& order) { link_->send(peer, machines::encode(order)); }

  const JobSetup& setup_;
  std::optional<RendezvousFile> rendezvous_file_;
  ChannelKeys keys_;
  std::optional<MachineLink> link_;
  std::map<int64_t, Node> nodes_;
  std::multimap<int64_t, Node> waiting_;  // Each for the place of its machine.
  machines::Facts expected_;
};

}  // namespace troupe
