#include "model/plan/place.hpp"

#include <algorithm>

namespace troupe {
namespace {

struct Tenant {
  int id = 0;
  int64_t bytes = 0;
  Range lifetime;  // Positions in a sequence of tasks.
};

// By activation, with empty lifetimes.
std::vector<Tenant> tenants_of(const Tape& tape) {
  std::vector<Tenant> tenants;
  tenants.reserve(tape.activations.size());
  for (const Activation& activation : tape.activations)
    tenants.push_back(
        {static_cast<int>(tenants.size()), round_up(activation.bytes(tape.capacity), buffer_alignment)});
  return tenants;
}

void extend_lifetimes(std::vector<Tenant>& tenants, const Task& task, int64_t position) {
  for (const Operand& operand : task.operands) {
    if (operand.source != Operand::Source::value) continue;
    Range& lifetime = tenants[operand.id].lifetime;
    lifetime = {lifetime.empty() ? position : lifetime.begin, position + 1};
  }
}

// The arena's memory that is taken at each position, as a segment tree. Node i has the children 2i and 2i +
// 1, and lists what is taken at all of the positions below it.
class Occupancy {
 public:
  explicit Occupancy(int64_t positions) : leaves_(positions), nodes_(2 * positions) {}

  // No earlier tenant may have a shorter life. Those that overlap this one are then alive at one of its ends.
  int64_t take_lowest_gap(const Tenant& tenant) {
    taken_.clear();
    for (const int64_t position : {tenant.lifetime.begin, tenant.lifetime.end - 1}) {
      for (int64_t node = leaves_ + position; node > 0; node /= 2)
        taken_.insert(taken_.end(), nodes_[node].begin(), nodes_[node].end());
    }
    std::ranges::sort(taken_, {}, &Range::begin);
    int64_t offset = 0;
    for (const Range other : taken_) {
      if (offset + tenant.bytes <= other.begin) break;
      offset = std::max(offset, other.end);
    }

    const Range memory = Range{0, tenant.bytes}.shifted(offset);
    for (Range span = tenant.lifetime.shifted(leaves_); !span.empty();
         span = {span.begin / 2, span.end / 2}) {
      if (span.begin % 2 == 1) note(span.begin++, memory);
      if (span.end % 2 == 1) note(--span.end, memory);
    }
    return offset;
  }

 private:
  void note(int64_t node, Range memory) {
    std::vector<Range>& ranges = nodes_[node];
    if (!ranges.empty() && ranges.back().end == memory.begin) {
      ranges.back().end = memory.end;
    } else {
      ranges.push_back(memory);
    }
  }

  int64_t leaves_;
  std::vector<std::vector<Range>> nodes_;
  std::vector<Range> taken_;
};

}  // namespace

ArenaSizes place(Tape& tape, const Plan& plan) {
  std::vector<Tenant> tenants = tenants_of(tape);
  for (int64_t position = 0; position < std::ssize(plan.compute); ++position) {
    const auto touch = [&](const auto& instruction) {
      if constexpr (requires { instruction.task; })
        extend_lifetimes(tenants, tape.tasks[instruction.task], position);
    };
    std::visit(touch, plan.compute[position]);
  }
  for (Tenant& tenant : tenants) {
    if (tape.activations[tenant.id].spans_passes) tenant.lifetime = {0, std::ssize(plan.compute)};
  }
  // Saved activations nest like a stack, so placing the longest-lived first leaves no holes among them.
  std::stable_sort(tenants.begin(), tenants.end(),
                   [](const Tenant& a, const Tenant& b) { return a.lifetime.size() > b.lifetime.size(); });

  ArenaSizes sizes;
  Occupancy occupancy(std::ssize(plan.compute));
  for (const Tenant& tenant : tenants) {
    Activation& activation = tape.activations[tenant.id];
    if (activation.lasting || activation.on_host) {
      int64_t& size = activation.lasting ? sizes.lasting : sizes.host;
      activation.offset = std::exchange(size, size + tenant.bytes);
    } else if (!tenant.lifetime.empty()) {
      activation.offset = occupancy.take_lowest_gap(tenant);
      sizes.passing = std::max(sizes.passing, activation.offset + tenant.bytes);
    }
  }
  return sizes;
}

int64_t least_arena(const Tape& tape) {
  std::vector<Tenant> tenants = tenants_of(tape);
  for (int64_t position = 0; position < std::ssize(tape.tasks); ++position)
    extend_lifetimes(tenants, tape.tasks[position], position);
  std::vector<int64_t> changes(tape.tasks.size() + 1);
  for (const Tenant& tenant : tenants) {
    if (tape.activations[tenant.id].lasting || tape.activations[tenant.id].on_host) continue;
    changes[tenant.lifetime.begin] += tenant.bytes;
    changes[tenant.lifetime.end] -= tenant.bytes;
  }
  int64_t alive = 0;
  int64_t most = 0;
  for (const int64_t change : changes) most = std::max(most, alive += change);
  return most;
}

}  // namespace troupe
