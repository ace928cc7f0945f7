// Keeps the base's ranks running: it starts and watches them, and starts them again after any failure. It
// gives up only on ranks that do not get ready.
#pragma once

#include <atomic>
#include <set>

#include "actors/steps/ranks/protocol.hpp"
#include "actors/supervisor/failures/rank_watch.hpp"
#include "actors/supervisor/failures/retries.hpp"
#include "actors/supervisor/machines/local_ranks.hpp"
#include "core/metronome.hpp"
#include "job/setup/resident_base.hpp"

namespace troupe::steps {

// Its handlers block, and must all run on one thread that outlasts the ranks.
class BaseSupervisor {
 public:
  // `folder` is for the ranks alone, and is emptied for each attempt.
  BaseSupervisor(const JobRequest& request, ResidentBase& base, std::filesystem::path folder,
                 const BaseSupervisorAddress& self, const PassSchedulerAddress& scheduler, RanksBoard& board,
                 spdlog::logger& log);

  void on(troupe::message::Start);
  void on(const troupe::message::RankSaid& said);
  void on(const troupe::message::RankEnded& ended);
  void on(troupe::message::Beat);
  void on(troupe::message::GraceOver over);
  void on(const OrderForRanks& order);

 private:
  void start_ranks();
  void note_ready(int64_t rank, const control::Ready& memory);
  void note_failure();
  int64_t rank_count() const { return base_.setup().mesh.ranks(); }

  const JobRequest& request_;
  ResidentBase& base_;
  const std::filesystem::path folder_;
  const BaseSupervisorAddress& self_;
  const PassSchedulerAddress& scheduler_;
  RanksBoard& board_;
  spdlog::logger& log_;

  machines::StartRanks start_;
  Retries retries_;
  int64_t failed_starts_ = 0;  // In a row.
  std::set<std::string> notes_;
  std::optional<RankWatch> watch_;
  std::optional<LocalRanks> ranks_;
  std::atomic<bool> beat_waiting_ = false;
  std::optional<Metronome> metronome_;
};

}  // namespace troupe::steps
