#include "model/plan/schedule.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/error.hpp"

namespace troupe {
namespace {

struct Loan {
  int unit = 0;
  int first_task = 0;
  int last_task = 0;
  int buffer = resident;
};

// Weights are lent for each run of tasks that use one unit. A gradient is lent once, from its first
// contribution to its last, so tied embeddings are reduced once.
std::vector<Loan> find_loans(const Tape& tape, Operand::Source source, std::optional<UnitKind> kind = {}) {
  std::vector<Loan> loans;
  for (int task = 0; task < std::ssize(tape.tasks); ++task) {
    for (const Operand& operand : tape.tasks[task].operands) {
      if (operand.source != source || (kind && tape.parameters.all[operand.id].kind != kind)) continue;
      const int unit = tape.parameters.all[operand.id].unit;
      const auto open =
          source == Operand::Source::weights && !loans.empty() ? loans.end() - 1 : loans.begin();
      const auto loan =
          std::find_if(open, loans.end(), [&](const Loan& other) { return other.unit == unit; });
      if (loan == loans.end()) {
        loans.push_back({unit, task, task});
      } else {
        loan->last_task = task;
      }
    }
  }
  return loans;
}

// Assigns buffers to units. Blocks alternate between two, and a much larger unit, as an embedding is, gets a
// buffer of its own rather than making both that large.
class BufferPool {
 public:
  explicit BufferPool(std::vector<int64_t>& sizes) : sizes_(sizes) {}

  std::optional<int> buffer_holding(int unit) const {
    const auto found = std::ranges::find(units_, unit, &Contents::value_type::second);
    return found == units_.end() ? std::nullopt : std::optional(found->first);
  }

  template <class IsBusy>
  int take(int unit, int64_t size, IsBusy is_busy) {
    const auto free = std::ranges::find_if(units_, [&](const Contents::value_type& entry) {
      return !is_busy(entry.first) && sizes_[entry.first] <= 2 * size && size <= 2 * sizes_[entry.first];
    });
    const int buffer = free != units_.end() ? free->first : static_cast<int>(sizes_.size());
    if (free == units_.end()) sizes_.emplace_back();
    sizes_[buffer] = std::max(sizes_[buffer], size);
    units_[buffer] = unit;
    return buffer;
  }

 private:
  using Contents = std::map<int, int>;

  std::vector<int64_t>& sizes_;  // Several pools may add to them.
  Contents units_;               // By buffer.
};

// Each kind of weights is lent beside the others, since a block with an adapter needs two at once.
struct WeightLoans {
  std::vector<Loan> loans;
  BufferPool buffers;
};

// Walks the tape once. The order in which it appends to the lanes is the global order.
class Scheduler {
 public:
  Scheduler(const Tape& tape, const Sharding& sharding, Ending ending, UpdateOverlap overlap)
      : tape_(tape),
        sharding_(sharding),
        ending_(ending),
        overlap_(overlap),
        gradient_loans_(find_loans(tape, Operand::Source::gradient)) {
    if (overlap.reclaims_earlier)
      plan_.stale_units = static_cast<int>(tape.parameters.trained_units().size());
    std::set<UnitKind> kinds;
    for (const Unit& unit : tape.parameters.units) kinds.insert(unit.kind);
    for (const UnitKind& kind : kinds)
      weights_.push_back(
          {find_loans(tape, Operand::Source::weights, kind), BufferPool(plan_.buffers.weights)});
  }

  Plan run() {
    plan_.compute.emplace_back(compute_lane::TakeBatch{});
    for (WeightLoans& weights : weights_) prefetch(weights, 0);
    const std::vector<bool> ends_of_loans = mark_ends_of_loans();
    for (int task = 0; task < std::ssize(tape_.tasks); ++task) {
      await_if([&](const Task& pending) { return pending.conflicts_with(tape_.tasks[task]); });
      if (ends_of_loans[task]) open_loans(task);
      start(task);
      if (ends_of_loans[task]) close_loans(task);
    }
    await_if([](const Task&) { return true; });
    plan_.compute.emplace_back(compute_lane::ReleaseBatch{});
    catch_up_with(plan_.stale_units - 1);
    if (ending_ != Ending::none) end_round(true);
    return std::move(plan_);
  }

  Plan run_with_held_weights() {
    has_weights_ = true;
    return run();
  }

  // A gradient that passes through a buffer has been summed with each micro-batch.
  Plan run_ending_alone() {
    std::ranges::stable_sort(gradient_loans_, {}, &Loan::last_task);
    for (const Loan& loan : gradient_loans_) {
      if (updates() && !sharding_.buffers_gradients(unit_of(loan))) sum_over_ranks(loan);
      if (updates()) submit(loan.unit);
    }
    end_round(false);
    return std::move(plan_);
  }

 private:
  const Unit& unit_of(const Loan& loan) const { return tape_.parameters.units[loan.unit]; }

  bool updates() const { return ending_ == Ending::update; }

  // By task: whether a loan begins or ends with it.
  std::vector<bool> mark_ends_of_loans() const {
    std::vector<bool> marks(tape_.tasks.size());
    const auto mark = [&](const std::vector<Loan>& loans) {
      for (const Loan& loan : loans) marks[loan.first_task] = marks[loan.last_task] = true;
    };
    for (const WeightLoans& weights : weights_) mark(weights.loans);
    mark(gradient_loans_);
    return marks;
  }

  void start(int task) {
    if (tape_.tasks[task].is_exchange()) {
      pending_.push_back({task, plan_.tickets++});
      plan_.compute.emplace_back(compute_lane::Request{task, pending_.back().ticket});
    } else {
      plan_.compute.emplace_back(compute_lane::Launch{task});
    }
  }

  template <class Condition>
  void await_if(Condition condition) {
    std::erase_if(pending_, [&](const compute_lane::Await& await) {
      const bool due = condition(tape_.tasks[await.task]);
      if (due) plan_.compute.emplace_back(await);
      return due;
    });
  }

  // Gathers a loan's weights while the loan before it is out, unless a buffer still has them.
  void prefetch(WeightLoans& weights, size_t index) {
    if (index >= weights.loans.size()) return;
    Loan& loan = weights.loans[index];
    catch_up_with(loan.unit);
    if (!sharding_.shards_weights(unit_of(loan))) return;
    if (const std::optional<int> buffer = weights.buffers.buffer_holding(loan.unit)) {
      loan.buffer = *buffer;
      return;
    }
    loan.buffer =
        weights.buffers.take(loan.unit, unit_of(loan).bytes({0, unit_of(loan).size}), [&](int buffer) {
          return tape_.holds_weights || (index > 0 && weights.loans[index - 1].buffer == buffer);
        });
    if (has_weights_) return;
    if (sharding_.offloads_weights()) plan_.shards.emplace_back(shard_lane::Fetch{loan.unit, loan.buffer});
    gather(loan.unit, loan.buffer);
  }

  void gather(int unit, int buffer) {
    if (sharding_.has_peers(tape_.parameters.units[unit].kind.group))
      plan_.shards.emplace_back(shard_lane::Gather{unit, buffer, plan_.tickets++});
  }

  // The buffer that was last given back counts as busy, since its reduction is meant to overlap this loan.
  void choose_gradient_buffer(Loan& loan) {
    if (!sharding_.buffers_gradients(unit_of(loan))) return;
    loan.buffer = gradient_buffers_.take(loan.unit, unit_of(loan).size, [&](int buffer) {
      return buffer == reducing_buffer_ ||
             std::any_of(gradient_loans_.begin(), gradient_loans_.end(), [&](const Loan& other) {
               return other.buffer == buffer && other.last_task >= loan.first_task;
             });
    });
  }

  void open_loans(int task) {
    for (WeightLoans& weights : weights_) {
      for (size_t index = 0; index < weights.loans.size(); ++index) {
        if (weights.loans[index].first_task != task) continue;
        lend(Lent::weights, weights.loans[index]);
        prefetch(weights, index + 1);
      }
    }
    for (Loan& loan : gradient_loans_) {
      if (loan.first_task != task) continue;
      catch_up_with(loan.unit);
      choose_gradient_buffer(loan);
      lend(Lent::gradient, loan);
    }
  }

  void close_loans(int task) {
    for (const WeightLoans& weights : weights_) {
      for (const Loan& loan : weights.loans) {
        if (loan.last_task == task) recall(Lent::weights, loan);
      }
    }
    for (const Loan& loan : gradient_loans_) {
      if (loan.last_task != task) continue;
      recall(Lent::gradient, loan);
      reduce(loan);
    }
  }

  void lend(Lent what, const Loan& loan) {
    plan_.shards.emplace_back(shard_lane::Lend{what, loan.unit, loan.buffer});
    plan_.compute.emplace_back(compute_lane::Borrow{what, loan.unit});
  }

  void recall(Lent what, const Loan& loan) {
    plan_.compute.emplace_back(compute_lane::GiveBack{what, loan.unit});
    plan_.shards.emplace_back(shard_lane::Recall{what, loan.unit, loan.buffer});
  }

  // A resident gradient accumulates until the update. One in a buffer cannot wait.
  void reduce(const Loan& loan) {
    if (updates() || loan.buffer != resident) sum_over_ranks(loan);
    if (updates()) submit(loan.unit);
  }

  void sum_over_ranks(const Loan& loan) {
    if (sharding_.has_tensor_peers() && !unit_of(loan).replicated.empty()) {
      plan_.shards.emplace_back(shard_lane::SumReplicas{loan.unit, loan.buffer, plan_.tickets++});
    }
    if (sharding_.has_peers(unit_of(loan).kind.group))
      plan_.shards.emplace_back(shard_lane::Reduce{loan.unit, loan.buffer, plan_.tickets++});
    if (loan.buffer != resident) plan_.shards.emplace_back(shard_lane::Drain{loan.unit, loan.buffer});
    if (loan.buffer != resident) reducing_buffer_ = loan.buffer;
  }

  void submit(int unit) {
    plan_.shards.emplace_back(shard_lane::Submit{unit});
    plan_.optimizer.emplace_back(optimizer_lane::Measure{unit});
  }

  void end_round(bool has_loss) {
    if (updates() && sharding_.offloads_state()) plan_.optimizer.emplace_back(optimizer_lane::Upload{});
    if (has_loss) plan_.optimizer.emplace_back(optimizer_lane::TakeLoss{});
    if ((has_loss || updates()) && (sharding_.has_peers(GroupKind::data) || sharding_.has_tensor_peers()))
      plan_.optimizer.emplace_back(optimizer_lane::Total{plan_.tickets++});
    if (updates()) update_units();
    plan_.optimizer.emplace_back(optimizer_lane::Report{});
  }

  // Units are updated in forward order, so the next step can start on the first while the last is pending.
  void update_units() {
    TROUPE_ASSERT(gradient_loans_.size() == tape_.parameters.trained_units().size());
    plan_.optimizer.emplace_back(optimizer_lane::Prepare{});
    if (sharding_.offloads_state()) plan_.optimizer.emplace_back(optimizer_lane::Download{});
    for (int unit = 0; unit < std::ssize(gradient_loans_); ++unit) {
      plan_.optimizer.emplace_back(optimizer_lane::Update{unit});
      if (!overlap_.leaves_own) reclaim(unit);
    }
  }

  // Takes an updated unit back, and brings its resident weights up to date.
  void reclaim(int unit) {
    plan_.shards.emplace_back(shard_lane::Reclaim{unit});
    if (sharding_.offloads_state() && !sharding_.offloads_weights())
      plan_.shards.emplace_back(shard_lane::Fetch{unit, resident});
    const Unit& updated = tape_.parameters.units[unit];
    if (sharding_.shards_state(updated) && !sharding_.shards_weights(updated)) gather(unit, resident);
  }

  // If the unit is stale, reclaims it and those that were updated before it.
  void catch_up_with(int unit) {
    while (unit < plan_.stale_units && reclaimed_ <= unit) reclaim(reclaimed_++);
  }

  const Tape& tape_;
  const Sharding& sharding_;
  const Ending ending_;
  const UpdateOverlap overlap_;
  Plan plan_;
  std::vector<WeightLoans> weights_;
  std::vector<Loan> gradient_loans_;
  BufferPool gradient_buffers_{plan_.buffers.gradients};
  int reducing_buffer_ = resident;
  bool has_weights_ = false;  // The pass before has left them in their buffers.
  int reclaimed_ = 0;         // Of the stale units.
  std::vector<compute_lane::Await> pending_;
};

}  // namespace

void hoist_exchanges(Tape& tape) {
  std::vector<Task>& tasks = tape.tasks;
  for (size_t index = 0; index < tasks.size(); ++index) {
    if (!tasks[index].is_exchange()) continue;
    // Collectives keep their order among themselves, since peers may have other tasks between them.
    for (size_t at = index;
         at > 0 && !tasks[at - 1].is_exchange() && !tasks[at - 1].conflicts_with(tasks[at]); --at) {
      std::swap(tasks[at - 1], tasks[at]);
    }
  }
}

Plan schedule(const Tape& tape, const Sharding& sharding, Ending ending, UpdateOverlap overlap) {
  return Scheduler(tape, sharding, ending, overlap).run();
}

Plan schedule_with_held_weights(const Tape& tape, const Sharding& sharding) {
  TROUPE_ASSERT(tape.holds_weights);
  return Scheduler(tape, sharding, Ending::report, {}).run_with_held_weights();
}

Plan schedule_ending_alone(const Tape& tape, const Sharding& sharding, Ending ending, UpdateOverlap overlap) {
  TROUPE_ASSERT(!overlap.reclaims_earlier);
  return Scheduler(tape, sharding, ending, overlap).run_ending_alone();
}

}  // namespace troupe
