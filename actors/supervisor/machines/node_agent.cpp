#include "actors/supervisor/machines/node_agent.hpp"

#include <spdlog/logger.h>

#include "actors/supervisor/machines/job_outcome.hpp"
#include "actors/supervisor/machines/rendezvous_file.hpp"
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
  connect(settings.output_dir, std::chrono::seconds(settings.ddp_timeout));
  report(machines::Join{setup_->facts(), main_address_});
}

void NodeAgent::connect(const std::string& output_dir, std::chrono::seconds limit) {
  const Launch& launch = request_.launch;
  const RendezvousInfo rendezvous =
      await_rendezvous_file(output_dir, request_.environment, limit, request_.stop);
  main_address_ = resolve_address(launch.main_address.empty() ? rendezvous.host : launch.main_address);
  keys_ = rendezvous.keys;
  link_.emplace(peer_, fmt::format("tcp://{}:{}", main_address_, rendezvous.port), keys_,
                MachineLink::Listener{[this](int64_t, std::string frame) {
                                        self_.send(message::MachineSaid{0, std::move(frame)});
                                      },
                                      [this](int64_t, bool) { self_.send(message::MachineSilent{}); }});
}

void NodeAgent::on(const message::MachineSaid& said) {
  const machines::Order order = machines::decode_order(said.frame);
  if (std::holds_alternative<machines::Prepare>(order)) return prepare();
  if (const auto* end = std::get_if<machines::End>(&order)) {
    dismissed_ = true;
    if (end->cause != machines::End::Cause::success) std::rethrow_exception(failure_of(0, *end));
    return on_success_();
  }
  has_started_ |= std::holds_alternative<machines::StartRanks>(order);
  machine_.value().obey(order);
}

void NodeAgent::prepare() {
  job_.emplace(*setup_, request_, std::filesystem::absolute(setup_->settings.output_dir), observer_);
  machine_.emplace(
      request_, *job_,
      Machine::Links{LocalRanksListener(self_), [this](const machines::Report& said) { report(said); }, keys_,
                     main_address_},
      observer_.log());
  report(machines::Prepared{job_->facts()});
}

void NodeAgent::on(message::MachineSilent /*silent*/) {
  throw RunError("machine 0 at {} has been silent for {} s{}", link_->endpoint(),
                 Metronome::seconds_in(MachineLink::most_silent_beats),
                 job_ ? "" : "; check main_process_ip and the firewall");
}

void NodeAgent::on(const message::RankSaid& said) {
  if (machine_->is_running(said.attempt) &&
      machine_->passes_on(said.rank, control::decode_report(said.frame)))
    report(machines::FromRank{said.attempt, said.rank, said.frame});
}

void NodeAgent::on(const message::RankEnded& ended) {
  if (machine_->is_running(ended.attempt)) report(machine_->account_of(ended));
}

void NodeAgent::on(message::Stop /*stop*/) {
  if (!has_started_) throw JobStopped();
  report(machines::StopRequested{});
}

void NodeAgent::conclude(const std::exception_ptr& error) {
  if (link_ && !dismissed_) report(outcome_of(error));
}

}  // namespace troupe
