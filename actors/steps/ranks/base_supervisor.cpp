#include "actors/steps/ranks/base_supervisor.hpp"

#include <spdlog/logger.h>

#include "actors/supervisor/device_pool.hpp"
#include "core/error.hpp"
#include "core/overloaded.hpp"
#include "job/setup/job_summary.hpp"

namespace troupe::steps {
namespace {

machines::StartRanks start_on_own_devices(const JobSetup& setup) {
  DevicePool devices;
  devices.offer(0, setup.hardware());
  machines::StartRanks start;
  DevicePool::assign(devices.places(), start);
  return start;
}

}  // namespace

BaseSupervisor::BaseSupervisor(const JobRequest& request, ResidentBase& base, std::filesystem::path folder,
                               const BaseSupervisorAddress& self, const PassSchedulerAddress& scheduler,
                               RanksBoard& board, spdlog::logger& log)
    : request_(request),
      base_(base),
      folder_(std::move(folder)),
      self_(self),
      scheduler_(scheduler),
      board_(board),
      log_(log),
      start_(start_on_own_devices(base.setup())),
      retries_(base.setup().settings, start_, base.setup().capability()) {}

void BaseSupervisor::on(troupe::message::Start /*start*/) {
  start_ranks();
  // Beats must not pile up behind a slow handler, whose time would then count as the ranks' silence.
  metronome_.emplace([this] {
    if (!beat_waiting_.exchange(true)) self_.send(troupe::message::Beat{});
  });
}

void BaseSupervisor::start_ranks() {
  std::filesystem::remove_all(folder_);
  std::filesystem::create_directories(folder_);
  watch_.emplace(
      base_.setup().settings, !start_.gpus.empty(),
      RankWatch::Owner{
          [this](int64_t rank, const control::Order& order) { ranks_->tell(rank, control::encode(order)); },
          [this] { return watch_->all_are_ready() ? "while serving" : "while loading"; },
          [this] { note_failure(); }});
  start_.transport = retries_.transport();
  start_.kernel_faults = retries_.kernel_faults();
  ranks_.emplace(
      request_, base_.setup().settings, start_,
      [this](int64_t rank) { return base_.assignment(rank, start_, folder_); }, LocalRanksListener(self_),
      log_);
  board_.change([&](reply::RanksInfo& info) {
    info.restarts = start_.attempt;
    for (int64_t rank = 0; rank < rank_count(); ++rank) info.processes.push_back(ranks_->process_of(rank));
  });
}

void BaseSupervisor::on(const troupe::message::RankSaid& said) {
  if (said.attempt != start_.attempt) return;
  const int64_t rank = said.rank;
  control::Report report = control::decode_report(said.frame);
  watch_->hear(rank, report);
  std::visit(Overloaded{[&](control::Hello) { ranks_->greet(rank); },
                        [&](const control::Ready& memory) { note_ready(rank, memory); },
                        [&](const control::Note& remark) {
                          if (notes_.insert(remark.text).second)
                            log_.log(remark.is_warning ? spdlog::level::warn : spdlog::level::info, "{}",
                                     remark.text);
                        },
                        [&](control::TenantResult result) {
                          if (!watch_->has_failed()) scheduler_.send(RankAnswered{rank, std::move(result)});
                        },
                        [&](const control::Failed& failed) {
                          if (failed.cause == control::Failed::Cause::divergence)
                            watch_->note(PostMortem::Kind::error, failed.message);
                        },
                        [](const auto& /*other*/) {}},
             std::move(report));
}

void BaseSupervisor::note_ready(int64_t rank, const control::Ready& memory) {
  base_.check_weights();
  if (rank == 0) {
    log_.info(memory_line(rank, memory));
    board_.change([&](reply::RanksInfo& info) { info.device_bytes = memory.on_device(); });
  }
  if (!watch_->all_are_ready() || watch_->has_failed()) return;
  failed_starts_ = 0;
  log_.info("The base model is ready");
  board_.change([](reply::RanksInfo& info) {
    info.state = "ready";
    info.problem.clear();
  });
  scheduler_.send(RanksReady{start_.attempt});
}

void BaseSupervisor::on(const troupe::message::RankEnded& ended) {
  if (ended.attempt == start_.attempt) watch_->note_death(ended.rank, ranks_->account_of(ended));
}

void BaseSupervisor::on(troupe::message::Beat /*beat*/) {
  beat_waiting_ = false;
  watch_->beat();
}

void BaseSupervisor::on(const OrderForRanks& order) {
  if (order.attempt != start_.attempt || watch_->has_failed()) return;
  for (int64_t rank = 0; rank < rank_count(); ++rank) ranks_->tell(rank, order.frame);
}

void BaseSupervisor::note_failure() {
  board_.change([&](reply::RanksInfo& info) {
    info.state = "restarting";
    info.problem = watch_->post_mortem().cause()->text;
    info.processes.clear();
  });
  scheduler_.send(RanksLost{});
  self_.send(troupe::message::GraceOver{start_.attempt}, PostMortem::grace);
}

void BaseSupervisor::on(troupe::message::GraceOver /*over*/) {
  const std::string& cause = watch_->post_mortem().cause().value().text;
  const int64_t most_restarts = base_.setup().settings.max_restarts;
  const std::optional<std::string> cure = retries_.cure(watch_->post_mortem());
  if (!cure && !watch_->all_are_ready() && failed_starts_++ == most_restarts) {
    throw RunError("the base model's ranks did not get ready, even after max_restarts, {}: {}", most_restarts,
                   cause);
  }
  log_.warn(cure.value_or(fmt::format("starting the base model's ranks again, since {}", cause)));
  ranks_.reset();
  ++start_.attempt;
  start_ranks();
}

}  // namespace troupe::steps
