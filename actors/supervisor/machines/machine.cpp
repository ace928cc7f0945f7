#include "actors/supervisor/machines/machine.hpp"

#include <spdlog/logger.h>

#include "comm/control/addresses.hpp"
#include "job/setup/hardware.hpp"

namespace troupe {

Machine::Machine(JobRequest request, PreparedJob& job, Links links, spdlog::logger& log)
    : request_(std::move(request)),
      job_(job),
      links_(std::move(links)),
      log_(log),
      hardware_(job.hardware()),
      snapshots_(hardware_.machines_on_host) {
  if (!links_.main_address.empty() && job.setup().settings.snapshot_seconds > 0)
    server_.emplace(snapshots_, own_address_towards(links_.main_address), links_.keys.value());
}

void Machine::obey(const machines::Order& order) {
  std::visit([this](const auto& content) { carry_out(content); }, order);
}

bool Machine::passes_on(int64_t rank, const control::Report& report) {
  if (std::holds_alternative<control::Ready>(report)) job_.check_loaded_weights();
  if (!std::holds_alternative<control::Hello>(report)) return true;
  ranks_->greet(rank);
  return false;
}

machines::RankGone Machine::account_of(const message::RankEnded& ended) const {
  return {ended.attempt, ended.rank, ended.cleanly, ranks_->account_of(ended)};
}

void Machine::move_to(int64_t room, Environment environment) {
  hardware_.room = room;
  request_.environment = std::move(environment);
  has_moved_ = true;
  knows_its_gpus_ = false;
}

void Machine::carry_out(const machines::Regroup& regroup) {
  ranks_.reset();
  copiers_.clear();
  if (regroup.surveys && !hardware_.gpus.empty()) survey_again();
  links_.report(
      machines::Offer{regroup.attempt, hardware_, job_.spare_memory(), server_ ? server_->endpoint() : ""});
}

// One failed GPU may spoil the whole survey. The ranks then show which it is.
void Machine::survey_again() {
  CudaSurvey survey = survey_gpus(request_.worker_program, request_.environment);
  if (!survey.problem.empty()) {
    log_.warn("cannot look at the GPUs again: {}", survey.problem);
    if (!knows_its_gpus_) hardware_.room = 0;
    return;
  }
  const std::vector<Gpu>& chosen = job_.setup().gpus;
  if (chosen.size() < job_.setup().visible_gpus.size() && !has_moved_) {
    for (Gpu& gpu : survey.gpus) {
      if (std::ranges::count(chosen, gpu.id, &Gpu::id) == 0) gpu = {};
    }
  }
  hardware_.gpus = std::move(survey.gpus);
  knows_its_gpus_ = true;
  // A reward model has been loaded since the first survey.
  if (hardware_.device_memory.empty()) hardware_.reserved_memory = 0;
}

void Machine::carry_out(const machines::StartRanks& start) {
  attempt_ = start.attempt;
  own_ranks_ = start.ranks_on(request_.launch.machine);
  snapshots_.drop_before(attempt_, start.snapshot);
  if (own_ranks_.empty()) return;
  job_.begin_attempt(start);
  const Mesh mesh(parse_settings(start.settings));
  ranks_.emplace(
      request_, job_.setup().settings, start, [&](int64_t rank) { return assignment(rank, start, mesh); },
      links_.ranks, log_);
}

control::Assignment Machine::assignment(int64_t rank, const machines::StartRanks& start, const Mesh& mesh) {
  control::Assignment assignment = job_.assignment(rank, start, mesh);
  for (int64_t buffer = 0; start.takes_snapshots && buffer < 2; ++buffer)
    assignment.snapshot_buffers.push_back(snapshots_.part({attempt_, buffer}, rank)->descriptor());
  if (start.snapshot) assignment.snapshot_files = snapshots_.descriptors(*start.snapshot);
  return assignment;
}

void Machine::carry_out(const machines::TakeSnapshot& order) {
  const std::optional<std::string> objection =
      snapshots_.objection_to_filling({attempt_, order.save.buffer()});
  for (int64_t rank = own_ranks_.begin; rank < own_ranks_.end; ++rank) {
    if (objection) {
      links_.report(
          machines::FromRank{attempt_, rank, control::encode(control::Saved{order.save, {}, *objection})});
    } else {
      ranks_->tell(rank, control::encode(control::TakeSnapshot{order.save}));
    }
  }
}

void Machine::carry_out(const machines::CopySnapshot& order) {
  if (std::exchange(copied_number_, order.number) != order.number) copiers_.clear();
  copiers_.emplace_back([this, order](const std::stop_token& stop) {
    machines::SnapshotMoved copied{order.place.attempt, order.number, order.writers.front()};
    try {
      fetch_snapshot(order, links_.keys.value(), snapshots_, stop);
    } catch (const std::runtime_error& error) {
      copied.error = error.what();
    }
    if (!stop.stop_requested()) links_.report(copied);
  });
}

void Machine::carry_out(const machines::WriteSnapshot& order) {
  machines::SnapshotMoved written{order.attempt};
  try {
    snapshots_.write(order.place, order.writers, job_.output() / order.folder);
  } catch (const std::runtime_error& error) {
    written.error = error.what();
  }
  links_.report(written);
}

}  // namespace troupe
