// How the supervisor admits machines, talks to them and loses them.
#include <fmt/format.h>
#include <spdlog/logger.h>

#include "actors/supervisor/machines/job_outcome.hpp"
#include "actors/supervisor/supervisor.hpp"
#include "core/error.hpp"

namespace troupe {

void Supervisor::refuse_at_rendezvous(std::string reason) {
  constexpr std::chrono::seconds wait_before_refusing{10};
  if (refusal_) return;
  refusal_ = std::move(reason);
  self_.send(message::RendezvousOver{}, wait_before_refusing);
}

void Supervisor::on(message::RendezvousOver /*over*/) {
  if (refusal_) throw InputError("{}", *refusal_);
  has_waited_for_all_ = true;
  if (!job_) prepare_if_enough_joined();
  const auto waited =
      std::chrono::round<std::chrono::seconds>(std::chrono::steady_clock::now() - rendezvous_begun_);
  if (job_ || waited.count() < setup_->settings.ddp_timeout) return;
  throw InputError(
      "machine {} did not join within ddp_timeout, {} s; check that all machines run, share output_dir and "
      "the token, and can reach this one",
      fmt::join(remote_nodes_->missing(), ", "), setup_->settings.ddp_timeout);
}

void Supervisor::prepare_if_enough_joined() {
  const std::vector<int64_t> missing = remote_nodes_->missing();
  const int64_t room = (request_.launch.machines - std::ssize(missing)) * setup_->ranks_per_machine();
  const bool are_enough = has_waited_for_all_ && is_elastic() && room >= setup_->settings.fewest_ranks();
  if (!missing.empty() && !are_enough) return;
  if (refusal_) throw InputError("{}", *refusal_);
  if (!missing.empty())
    observer_.log().warn("starting without machine {}, which may join later", fmt::join(missing, ", "));
  remote_nodes_->tell_all(machines::Prepare{});
  prepare();
  remote_nodes_->expect(job_->facts());
  launch_if_all_prepared();
}

void Supervisor::launch_if_all_prepared() {
  if (std::ssize(remote_nodes_->prepared()) + std::ssize(remote_nodes_->missing()) + 1 ==
      request_.launch.machines)
    launch();
}

void Supervisor::on(const message::MachineSaid& said) {
  const machines::Report report = machines::decode_report(said.frame);
  const std::optional<int64_t> machine = said.peer == 0 ? 0 : remote_nodes_->machine_of(said.peer);
  if (!machine) return hear_from_stranger(said.peer, report);
  std::visit([&](const auto& content) { hear_from(*machine, content); }, report);
}

// It is new, waits for its machine's place, or has been given up.
void Supervisor::hear_from_stranger(int64_t peer, const machines::Report& report) {
  const int64_t machine = MachineLink::machine_of(peer);
  const auto* join = std::get_if<machines::Join>(&report);
  const auto* end = std::get_if<machines::End>(&report);
  if (end != nullptr) remote_nodes_->forget(peer);
  if (end != nullptr && !job_) {
    remote_nodes_->note_gone(peer);
    return hear_from(machine, *end);
  }
  if (join == nullptr) return;
  if (job_) {
    if (const std::optional<std::string> refusal = remote_nodes_->readmit(peer, *join))
      observer_.log().warn("a process was turned away: {}", *refusal);
    return;
  }
  if (const std::optional<std::string> refusal = remote_nodes_->admit(peer, *join))
    refuse_at_rendezvous(*refusal);
  prepare_if_enough_joined();
}

void Supervisor::hear_from(int64_t machine, const machines::Prepared& prepared) {
  const std::optional<std::string> difference = remote_nodes_->note_prepared(machine, prepared);
  if (phase_ == Phase::preparing) {
    if (difference) throw InputError("{}", *difference);
    launch_if_all_prepared();
  } else if (difference) {
    observer_.log().warn("machine {} was turned away: {}", machine, *difference);
    remote_nodes_->dismiss(machine, {machines::End::Cause::bad_input, *difference});
  } else {
    observer_.log().info("Machine {} has joined", machine);
    if (phase_ != Phase::running || ranks() < setup_->settings.num_processes) regroup_when_safe();
  }
}

void Supervisor::on(const message::RankSaid& said) {
  if (is_current(said.attempt)) hear_rank(said.rank, control::decode_report(said.frame));
}

void Supervisor::hear_from(int64_t /*machine*/, const machines::FromRank& said) {
  if (is_current(said.attempt)) hear_rank(said.rank, control::decode_report(said.frame));
}

void Supervisor::on(const message::RankEnded& ended) {
  if (is_current(ended.attempt)) hear_from(0, machine_->account_of(ended));
}

void Supervisor::hear_from(int64_t /*machine*/, const machines::RankGone& gone) {
  if (!is_current(gone.attempt)) return;
  if (!have_finished()) {
    attempt_->board.note_failure(gone.rank);
    return attempt_->watch->note_death(gone.rank, gone.how);
  }
  if (!gone.cleanly) observer_.log().warn("rank {} {} after the model was saved", gone.rank, gone.how);
  if (is_everyone(++attempt_->ended)) succeed();
}

// If all machines got the signal, machine 0's then stops the job.
void Supervisor::hear_from(int64_t machine, machines::StopRequested /*request*/) {
  if (!is_elastic() || !attempt_) return on(message::Stop{});
  if (stopping_ || !leaving_.insert(machine).second) return;
  observer_.log().warn("machine {} got a signal, and leaves once the steps in progress are saved", machine);
  regroup_when_safe();
}

void Supervisor::hear_from(int64_t machine, const machines::End& end) {
  const bool is_refusal = end.cause == machines::End::Cause::bad_input;
  if (is_refusal && job_ && phase_ == Phase::preparing) std::rethrow_exception(failure_of(machine, end));
  if (job_ || !is_refusal) return lose_machine(machine, failure_of(machine, end));
  refuse_at_rendezvous(fmt::format("on machine {}: {}", machine, end.error));
  if (remote_nodes_->missing().empty()) on(message::RendezvousOver{});
}

void Supervisor::on(message::MachineSilent silent) {
  const std::optional<int64_t> machine = remote_nodes_->machine_of(silent.peer);
  if (!machine) return remote_nodes_->forget(silent.peer);
  const std::string host =
      offers_.contains(*machine) ? fmt::format(" ({})", offers_.at(*machine).hardware.host) : "";
  const std::string how = silent.hung_up ? "hung up; its process has died, or its connection broke"
                                         : fmt::format("fell silent for {} s; it or its network is down",
                                                       Metronome::seconds_in(MachineLink::most_silent_beats));
  // One that was refused has gone for that reason.
  if (refusal_) return;
  lose_machine(*machine,
               std::make_exception_ptr(RunError("{}, machine {}{} {}", moment(), *machine, host, how)));
}

// Its link has a thread of its own, and so is not silent.
void Supervisor::give_up_stuck_machine() {
  const int64_t limit = setup_->settings.io_timeout;
  if (!regrouping_ || Metronome::seconds_in(++regrouping_->beats) <= static_cast<double>(limit)) return;
  const auto stuck = regrouping_->awaited.upper_bound(0);
  if (stuck == regrouping_->awaited.end()) return;
  lose_machine(*stuck, std::make_exception_ptr(RunError(
                           "machine {} is stuck {}: it has not answered within io_timeout, {} s", *stuck,
                           phase_ == Phase::writing ? "saving a snapshot" : "ending its ranks", limit)));
}

void Supervisor::lose_machine(int64_t machine, const std::exception_ptr& error) {
  if (phase_ == Phase::preparing && !is_elastic()) std::rethrow_exception(error);
  if (have_finished()) return succeed();
  const std::string reason = outcome_of(error).error;
  remote_nodes_->dismiss(machine, {machines::End::Cause::error, reason});
  if (phase_ == Phase::preparing) {
    observer_.log().warn("{}", reason);
    if (job_) launch_if_all_prepared();
    return;
  }
  devices_.withdraw(machine);
  offers_.erase(machine);
  leaving_.erase(machine);
  snapshots_->note_lost(machine);
  const bool had_ranks = !start_.ranks_on(machine).empty();
  // Its loss explains whatever else went wrong.
  if (regrouping_ && had_ranks) regrouping_->post_mortem.reset();
  if (!is_elastic()) return end_with(error);
  observer_.log().warn("{}", reason);
  if (phase_ != Phase::running || had_ranks) regroup();
}

void Supervisor::tell_machine(int64_t machine, const machines::Order& order) {
  machine == 0 ? machine_->obey(order) : remote_nodes_->tell(machine, order);
}

void Supervisor::tell(int64_t rank, const control::Order& order) {
  tell_machine(start_.machines.at(rank), machines::ToRank{rank, control::encode(order)});
}

void Supervisor::tell_all(const control::Order& order) {
  const std::string frame = control::encode(order);
  for (int64_t rank = 0; rank < ranks(); ++rank)
    tell_machine(start_.machines[rank], machines::ToRank{rank, frame});
}

}  // namespace troupe
