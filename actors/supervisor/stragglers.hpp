// Finds the ranks of one attempt that stay slower than their peers at the same work.
//
// Collectives make every rank's steps equally long, and the rank with the most work keeps the others waiting
// too. So neither is looked at. What counts is how long like kernels take, how much of the time a process is
// stopped, and how long it waits for a core.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "core/pace.hpp"
#include "job/rank_status.hpp"

namespace troupe {

class Stragglers {
 public:
  enum class Cause { kernels, stopped, no_core };

  // A rank has become a straggler, or has recovered.
  struct Change {
    int64_t rank = 0;
    std::optional<double> slowdown;  // None if it has recovered.
    Cause cause = Cause::kernels;

    // A line for the job's log.
    std::string text(const RankStatus& status) const;
  };

  static constexpr int64_t beats_in_a_period = 10;

  explicit Stragglers(int64_t ranks) : ranks_(ranks) {}

  void hear(int64_t rank, const Pace& pace);

  // To be called at each beat of a Metronome.
  std::vector<Change> beat();

  // A straggler's time for the same work, over its peers'.
  std::optional<double> slowdown(int64_t rank) const { return ranks_.at(rank).slowdown; }

 private:
  // Of one rank in one period.
  struct Verdict {
    double slowdown = 1;
    Cause cause = Cause::kernels;
  };

  struct Judged {
    std::deque<Verdict> verdicts;  // The latest few.
    std::optional<double> slowdown;
  };

  std::vector<std::optional<Verdict>> judge_period() const;
  std::optional<Change> add(int64_t rank, Verdict verdict);

  std::vector<Judged> ranks_;
  std::vector<Pace> period_ = std::vector<Pace>(ranks_.size());  // Each rank's sums so far.
  int64_t beats_ = 0;
};

}  // namespace troupe
