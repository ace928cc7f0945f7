#include "actors/service/deputy.hpp"

#include <spdlog/logger.h>

#include "actors/service/farewell.hpp"
#include "actors/service/invitation.hpp"
#include "comm/addresses.hpp"

namespace troupe {

void Deputy::on(message::Start /*start*/) {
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

std::string Deputy::connect(const std::string& output_dir, std::chrono::seconds limit) {
  const Launch& launch = request_.launch;
  const Invitation invitation = await_invitation(output_dir, request_.environment, limit, request_.stop);
  std::string address = resolve_address(launch.main_address.empty() ? invitation.host : launch.main_address);
  link_.emplace(launch.machine, fmt::format("tcp://{}:{}", address, invitation.port), invitation.keys,
                MachineLink::Listener{[this](int64_t, std::string frame) {
                                        self_.send(message::MachineSaid{0, std::move(frame)});
                                      },
                                      [this](int64_t) { self_.send(message::MachineSilent{}); }});
  return address;
}

void Deputy::on(const message::MachineSaid& said) {
  std::visit([this](const auto& order) { obey(order); }, machines::decode_order(said.frame));
}

void Deputy::on(message::MachineSilent /*silent*/) {
  throw RunError(
      "machine 0 at {} has been silent for {} s{}", link_->endpoint(),
      Metronome::seconds_in(MachineLink::most_silent_beats),
      job_ ? ""
           : "; check main_process_ip and the firewall, and that no other process has this machine_rank");
}

void Deputy::on(const message::RankSaid& said) {
  if (said.attempt != attempt_) return;
  if (std::holds_alternative<control::Hello>(control::decode_report(said.frame)))
    return crew_->greet(said.rank);
  report(machines::FromRank{said.attempt, said.rank, said.frame});
}

void Deputy::on(const message::RankEnded& ended) {
  if (ended.attempt == attempt_)
    report(machines::RankGone{ended.attempt, ended.rank, ended.cleanly, crew_->account_of(ended)});
}

void Deputy::on(message::Stop /*stop*/) {
  if (!crew_) throw JobStopped();
  report(machines::StopRequested{});
}

void Deputy::conclude(const std::exception_ptr& error) {
  if (link_ && !dismissed_) report(farewell_for(error));
}

void Deputy::obey(machines::Prepare /*prepare*/) {
  job_.emplace(*setup_, request_, std::filesystem::absolute(setup_->settings.output_dir), observer_);
  report(machines::Prepared{job_->facts()});
}

void Deputy::obey(const machines::StartRanks& start) {
  attempt_ = start.attempt;
  crew_.emplace(request_, *job_, start, CrewListener(self_), observer_.log());
}

void Deputy::obey(const machines::ToRank& order) { crew_->tell(order.rank, order.frame); }

void Deputy::obey(const machines::End& end) {
  dismissed_ = true;
  if (end.cause != machines::End::Cause::success) throw_failure_of(0, end);
  on_success_();
}

}  // namespace troupe
