#include "actors/supervisor/node_agent.hpp"

#include <spdlog/logger.h>

#include "actors/supervisor/job_outcome.hpp"
#include "actors/supervisor/rendezvous_file.hpp"
#include "comm/control/addresses.hpp"

namespace troupe {

void NodeAgent::on(message::Start /*start*/) {
  const Settings settings = parse_settings(request_.settings);
  try {
    setup_.emplace(request_, observer_.log());
  } catch (const InputError&) {
    // Machine 0 should hear of this, unless it has refused the job for the same reason and is gone.
    constexpr std::chrono::seconds patience{10};
    try {
      connect(settings.output_dir, patience);
    } catch (const InputError& absent) {
      observer_.log().debug(absent.what());
    }
    throw;
  }
  observer_.log().info("Machine {} of {} is waiting for machine 0, which shows the job's progress",
                       request_.launch.machine, request_.launch.machines);
  const std::string address = connect(settings.output_dir, std::chrono::seconds(settings.ddp_timeout));
  report(machines::Join{setup_->facts(), setup_->gpu_ids(), address});
}

std::string NodeAgent::connect(const std::string& output_dir, std::chrono::seconds limit) {
  const Launch& launch = request_.launch;
  const RendezvousInfo rendezvous =
      await_rendezvous_file(output_dir, request_.environment, limit, request_.stop);
  std::string address = resolve_address(launch.main_address.empty() ? rendezvous.host : launch.main_address);
  link_.emplace(launch.machine, fmt::format("tcp://{}:{}", address, rendezvous.port), rendezvous.keys,
                MachineLink::Listener{[this](int64_t, std::string frame) {
                                        self_.send(message::MachineSaid{0, std::move(frame)});
                                      },
                                      [this](int64_t) { self_.send(message::MachineSilent{}); }});
  return address;
}

void NodeAgent::on(const message::MachineSaid& said) {
  std::visit([this](const auto& order) { obey(order); }, machines::decode_order(said.frame));
}

void NodeAgent::on(message::MachineSilent /*silent*/) {
  throw RunError(
      "machine 0 at {} has been silent for {} s{}", link_->endpoint(),
      Metronome::seconds_in(MachineLink::most_silent_beats),
      job_ ? ""
           : "; check main_process_ip and the firewall, and that no other process has this machine_rank");
}

void NodeAgent::on(const message::RankSaid& said) {
  if (said.attempt != attempt_) return;
  const control::Report content = control::decode_report(said.frame);
  if (std::holds_alternative<control::Hello>(content)) return local_ranks_->greet(said.rank);
  if (std::holds_alternative<control::Ready>(content)) job_->check_loaded_weights();
  report(machines::FromRank{said.attempt, said.rank, said.frame});
}

void NodeAgent::on(const message::RankEnded& ended) {
  if (ended.attempt == attempt_)
    report(machines::RankGone{ended.attempt, ended.rank, ended.cleanly, local_ranks_->account_of(ended)});
}

void NodeAgent::on(message::Stop /*stop*/) {
  if (!local_ranks_) throw JobStopped();
  report(machines::StopRequested{});
}

void NodeAgent::conclude(const std::exception_ptr& error) {
  if (link_ && !dismissed_) report(outcome_of(error));
}

void NodeAgent::obey(machines::Prepare /*prepare*/) {
  job_.emplace(*setup_, request_, std::filesystem::absolute(setup_->settings.output_dir), observer_);
  report(machines::Prepared{job_->facts(), job_->spare_memory()});
}

void NodeAgent::obey(const machines::StartRanks& start) {
  attempt_ = start.attempt;
  job_->begin_attempt(start);
  local_ranks_.emplace(
      request_, job_->setup(), start, [&](int64_t rank) { return job_->assignment(rank, start); },
      LocalRanksListener(self_), observer_.log());
}

void NodeAgent::obey(const machines::ToRank& order) { local_ranks_->tell(order.rank, order.frame); }

void NodeAgent::obey(const machines::End& end) {
  dismissed_ = true;
  if (end.cause != machines::End::Cause::success) throw_failure_of(0, end);
  on_success_();
}

}  // namespace troupe
