#include "actors/steps/ranks/base_supervisor.hpp"

#include <spdlog/logger.h>

#include "core/error.hpp"
#include "core/overloaded.hpp"
#include "job/setup/hardware.hpp"
#include "job/setup/job_summary.hpp"

namespace troupe::steps {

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
      start_(assign_gpus({base.setup().gpu_ids()}, rank_count())),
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
  attempt_.emplace(Attempt{
      KeyStore([this](int64_t rank, const std::string& value) { tell(rank, control::KeyValue{value}); }),
      Watchdog(base_.setup().settings, !start_.gpus.empty())});
  start_.transport = retries_.transport();
  start_.kernel_faults = retries_.kernel_faults();
  ranks_.emplace(
      request_, base_.setup(), start_,
      [this](int64_t rank) { return base_.assignment(rank, start_, folder_); }, LocalRanksListener(self_),
      log_);
  board_.change([&](reply::RanksInfo& info) {
    info.restarts = start_.attempt;
    for (int64_t rank = 0; rank < rank_count(); ++rank) info.processes.push_back(ranks_->process_of(rank));
  });
}

void BaseSupervisor::on(const troupe::message::RankSaid& said) {
  using Cause = control::Failed::Cause;
  if (said.attempt != start_.attempt) return;
  const int64_t rank = said.rank;
  std::visit(Overloaded{[&](control::Hello) { ranks_->greet(rank); },
                        [&](const control::PutKey& put) { attempt_->keys.put(put.key, put.value); },
                        [&](const control::GetKey& get) { attempt_->keys.get(rank, get.key); },
                        [&](const control::Ready& memory) { note_ready(rank, memory); },
                        [&](const control::Pulse& pulse) { note_pulse(rank, pulse); },
                        [&](const control::Note& remark) {
                          if (notes_.insert(remark.text).second)
                            log_.log(remark.is_warning ? spdlog::level::warn : spdlog::level::info, "{}",
                                     remark.text);
                        },
                        [&](const control::Trying& trying) {
                          attempt_->trials[rank] = trying.trial;
                          tell(rank, control::Noted{});
                        },
                        [&](control::TenantResult result) {
                          if (!attempt_->post_mortem.cause())
                            scheduler_.send(RankAnswered{rank, std::move(result)});
                        },
                        [&](const control::Failed& failed) {
                          if (failed.cause == Cause::bad_link) return note(Kind::bad_link, failed.message);
                          if (failed.cause == Cause::bad_input && attempt_->ready < rank_count())
                            return note(Kind::bad_input, failed.message);
                          note(Kind::error, fmt::format("rank {} failed: {}", rank, failed.message), rank);
                        },
                        [](const auto& /*of_a_job*/) {}},
             control::decode_report(said.frame));
}

void BaseSupervisor::note_ready(int64_t rank, const control::Ready& memory) {
  base_.check_weights();
  attempt_->watchdog.note_ready(rank);
  if (rank == 0) {
    log_.info(memory_line(rank, memory));
    board_.change([&](reply::RanksInfo& info) { info.device_bytes = memory.on_device(); });
  }
  if (++attempt_->ready < rank_count() || attempt_->post_mortem.cause()) return;
  failed_starts_ = 0;
  log_.info("The base model is ready");
  board_.change([](reply::RanksInfo& info) {
    info.state = "ready";
    info.problem.clear();
  });
  scheduler_.send(RanksReady{start_.attempt});
}

void BaseSupervisor::note_pulse(int64_t rank, const control::Pulse& pulse) {
  if (std::optional<std::string> complaint = attempt_->watchdog.hear(rank, pulse))
    note(Kind::stall, *complaint);
  if (std::optional<std::string> complaint = attempt_->watchdog.find_hung_kernel(rank))
    note(Kind::hung_kernel, *complaint, rank);
}

void BaseSupervisor::on(const troupe::message::RankEnded& ended) {
  if (ended.attempt == start_.attempt)
    note(Kind::death, fmt::format("rank {} {}", ended.rank, ranks_->account_of(ended)), ended.rank);
}

void BaseSupervisor::on(troupe::message::Beat /*beat*/) {
  beat_waiting_ = false;
  if (std::optional<std::string> complaint = attempt_->watchdog.beat()) note(Kind::stall, *complaint);
}

void BaseSupervisor::on(const OrderForRanks& order) {
  if (order.attempt != start_.attempt || attempt_->post_mortem.cause()) return;
  for (int64_t rank = 0; rank < rank_count(); ++rank) ranks_->tell(rank, order.frame);
}

void BaseSupervisor::note(Kind kind, std::string text, std::optional<int64_t> rank) {
  const std::optional<Trial> trial = rank ? attempt_->trials[*rank] : std::nullopt;
  if (!attempt_->post_mortem.add(
          {trial ? Kind::fatal_trial : kind, std::move(text), trial.value_or(Trial{})}))
    return;
  board_.change([&](reply::RanksInfo& info) {
    info.state = "restarting";
    info.problem = attempt_->post_mortem.cause()->text;
    info.processes.clear();
  });
  scheduler_.send(RanksLost{});
  self_.send(troupe::message::GraceOver{start_.attempt}, PostMortem::grace);
}

void BaseSupervisor::on(troupe::message::GraceOver /*over*/) {
  const auto [kind, text, trial] = attempt_->post_mortem.cause().value();
  if (kind == Kind::bad_input) throw InputError("{}", text);
  if (kind == Kind::hung_kernel) retries_.note_hung_kernel();
  if (kind == Kind::fatal_trial) {
    retries_.give_up_kernel(trial);
  } else if (kind == Kind::bad_link) {
    log_.warn(retries_.give_up_transport(attempt_->post_mortem.bad_links()));
  } else if (attempt_->ready < rank_count() && failed_starts_++ == base_.setup().settings.max_restarts) {
    throw RunError("the base model's ranks did not get ready, even after max_restarts, {}: {}",
                   base_.setup().settings.max_restarts, text);
  }
  log_.warn("starting the base model's ranks again, since {}", text);
  ranks_.reset();
  ++start_.attempt;
  start_ranks();
}

}  // namespace troupe::steps
