#include "model/plan/dry_run.hpp"

#include <fmt/core.h>

#include <map>
#include <set>

#include "core/error.hpp"

namespace troupe {
namespace {

// Each step() returns whether the instruction could run.
class DryRun {
 public:
  std::optional<std::string> run(const Plan& plan) {
    for (int unit = 0; unit < plan.stale_units; ++unit) stale_.insert(unit);
    size_t compute = 0;
    size_t shards = 0;
    size_t optimizer = 0;
    while (!flaw_ && (advance(plan.compute, compute) || advance(plan.shards, shards) ||
                      advance(plan.optimizer, optimizer))) {
    }
    if (flaw_) return flaw_;
    if (compute < plan.compute.size() || shards < plan.shards.size() || optimizer < plan.optimizer.size() ||
        turn_ != plan.tickets) {
      return fmt::format(
          "the lanes stall at ticket {} of {}: compute at {}, shard owner at {}, optimizer at {}", turn_,
          plan.tickets, compute, shards, optimizer);
    }
    if (!busy_.empty() || !undrained_.empty()) return "a buffer is not free at the end";
    if (!stale_.empty()) return "a unit of the update before is never reclaimed";
    return std::nullopt;
  }

 private:
  enum class Note { weights_lent, gradient_lent, weights_back, gradient_back, submitted, updated, loss };
  using LentBuffer = std::pair<Lent, int>;

  template <class Lane>
  bool advance(const Lane& lane, size_t& position) {
    if (position == lane.size() ||
        !std::visit([&](const auto& instruction) { return step(instruction); }, lane[position]))
      return false;
    ++position;
    return true;
  }

  bool post(Note note, int unit = 0) { return notes_.insert({note, unit}).second; }
  bool take(Note note, int unit = 0) { return notes_.erase({note, unit}) > 0; }
  static Note lent(Lent what) { return what == Lent::weights ? Note::weights_lent : Note::gradient_lent; }
  static Note back(Lent what) { return what == Lent::weights ? Note::weights_back : Note::gradient_back; }

  bool request(Ticket ticket) {
    requested_.insert(ticket);
    while (requested_.contains(turn_)) ++turn_;
    return true;
  }
  bool enqueued(Ticket ticket) const { return ticket < turn_; }
  bool collective(Ticket ticket) { return request(ticket) && enqueued(ticket); }

  void require(bool condition, std::string_view flaw, int unit, int buffer) {
    if (!condition && buffer != resident) flaw_ = fmt::format("{}: unit {}, buffer {}", flaw, unit, buffer);
  }

  void require_reclaimed(int unit) {
    if (stale_.contains(unit)) flaw_ = fmt::format("unit {} is used before its update is over", unit);
  }

  static bool step(compute_lane::TakeBatch) { return true; }
  static bool step(compute_lane::Launch) { return true; }
  bool step(compute_lane::Borrow borrow) { return take(lent(borrow.what), borrow.unit); }
  bool step(compute_lane::GiveBack loan) { return post(back(loan.what), loan.unit); }
  bool step(compute_lane::Request call) { return request(call.ticket); }
  bool step(compute_lane::Await call) const { return enqueued(call.ticket); }
  bool step(compute_lane::ReleaseBatch) { return post(Note::loss); }

  bool step(shard_lane::Fetch fetch) {
    require_reclaimed(fetch.unit);
    require(!busy_.contains({Lent::weights, fetch.buffer}), "weights are put into a buffer that is lent",
            fetch.unit, fetch.buffer);
    gathered_[fetch.buffer] = fetch.unit;
    return true;
  }

  bool step(shard_lane::Gather gather) {
    return step(shard_lane::Fetch{gather.unit, gather.buffer}) && collective(gather.ticket);
  }

  bool step(shard_lane::Lend loan) {
    require_reclaimed(loan.unit);
    if (loan.buffer != resident) {
      const bool holds_unit = gathered_.contains(loan.buffer) && gathered_[loan.buffer] == loan.unit;
      const bool fit = loan.what == Lent::weights ? holds_unit : undrained_.insert(loan.buffer).second;
      require(fit && busy_.insert({loan.what, loan.buffer}).second, "a buffer is lent with other contents",
              loan.unit, loan.buffer);
    }
    return post(lent(loan.what), loan.unit);
  }

  bool step(shard_lane::Recall loan) {
    if (!take(back(loan.what), loan.unit)) return false;
    busy_.erase({loan.what, loan.buffer});
    return true;
  }

  bool step(shard_lane::Drain drain) {
    require(!busy_.contains({Lent::gradient, drain.buffer}), "a buffer is drained while it is lent",
            drain.unit, drain.buffer);
    undrained_.erase(drain.buffer);
    return true;
  }

  bool step(shard_lane::SumReplicas call) { return collective(call.ticket); }
  bool step(shard_lane::Reduce call) { return collective(call.ticket); }
  bool step(shard_lane::Submit submit) { return post(Note::submitted, submit.unit); }
  bool step(shard_lane::Reclaim reclaim) {
    return stale_.erase(reclaim.unit) > 0 || take(Note::updated, reclaim.unit);
  }

  bool step(optimizer_lane::Measure measure) { return take(Note::submitted, measure.unit); }
  bool step(optimizer_lane::TakeLoss) { return take(Note::loss); }
  bool step(optimizer_lane::Total call) { return collective(call.ticket); }
  bool step(optimizer_lane::Update update) { return post(Note::updated, update.unit); }
  static bool step(optimizer_lane::Upload) { return true; }
  static bool step(optimizer_lane::Download) { return true; }
  static bool step(optimizer_lane::Prepare) { return true; }
  static bool step(optimizer_lane::Report) { return true; }

  std::set<std::pair<Note, int>> notes_;  // Messages on their way.
  std::set<Ticket> requested_;
  Ticket turn_ = 0;
  std::map<int, int> gathered_;  // The unit in each weight buffer.
  std::set<LentBuffer> busy_;
  std::set<int> undrained_;
  std::set<int> stale_;
  std::optional<std::string> flaw_;
};

}  // namespace

std::optional<std::string> find_flaw(const Plan& plan) { return DryRun().run(plan); }

Plan checked(Plan plan) {
  if (const std::optional<std::string> flaw = find_flaw(plan))
    throw RunError("troupe has a bug in its plan: {}", *flaw);
  return plan;
}

}  // namespace troupe
