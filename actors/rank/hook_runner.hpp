// Owns the copy of the gradient that hooks see. After each step it requests their collectives and calls them.
#pragma once

#include "actors/rank/directory.hpp"
#include "actors/rank/hook.hpp"
#include "actors/rank/lane.hpp"

namespace troupe {

class HookRunner {
 public:
  struct Call {
    int group = 0;  // An index into groups().
    Collective call;
  };

  // Asks the hooks for their collectives. Throws InputError for an invalid one.
  HookRunner(std::vector<Hook*> hooks, double loss_scale, const RankPlan& plan, Axis world, Device& device,
             Stream& stream, const Directory& directory);

  // For setting up, before the first message.
  const std::vector<GroupSpec>& groups() const { return groups_; }
  const std::vector<Call>& calls() const { return calls_; }

  void on(message::Start);
  void on(const message::Snapshot& snapshot);
  void on(const message::CollectiveEnqueued& enqueued);
  void on(const message::RoundDone& done);

 private:
  void add(const HookCall& call, Axis world);
  void advance();

  const std::vector<Hook*> hooks_;
  Stream& stream_;
  const Directory& directory_;
  Buffer gradient_;
  Buffer staging_;  // See message::EmptySnapshot.
  std::vector<UnitSlice> slices_;
  std::vector<GroupSpec> groups_;
  std::vector<Call> calls_;

  double loss_scale_;
  size_t enqueued_ = 0;
  std::deque<message::RoundDone> done_;
};

}  // namespace troupe
