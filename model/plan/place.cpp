#include "model/plan/place.hpp"

#include <algorithm>

namespace troupe {
namespace {

struct Tenant {
  int id = 0;
  int64_t bytes = 0;
  Range lifetime;  // Positions in the compute lane.
  Range memory;
};

std::vector<Tenant> find_tenants(const Tape& tape, const Plan& plan) {
  std::vector<Tenant> tenants;
  for (const Activation& activation : tape.activations) {
    const int64_t bytes = activation.rows(tape.capacity) * activation.cols * size_of(activation.dtype);
    tenants.push_back({static_cast<int>(tenants.size()), round_up(bytes, buffer_alignment)});
  }
  for (int64_t position = 0; position < std::ssize(plan.compute); ++position) {
    const auto touch = [&](const auto& instruction) {
      if constexpr (requires { instruction.task; }) {
        for (const Operand& operand : tape.tasks[instruction.task].operands) {
          if (operand.source != Operand::Source::value) continue;
          Range& lifetime = tenants[operand.id].lifetime;
          lifetime = {lifetime.empty() ? position : lifetime.begin, position + 1};
        }
      }
    };
    std::visit(touch, plan.compute[position]);
  }
  return tenants;
}

// `placed` is ordered by offset.
int64_t lowest_gap(const std::vector<Tenant>& placed, const Tenant& tenant) {
  int64_t offset = 0;
  for (const Tenant& other : placed) {
    if (other.lifetime.within(tenant.lifetime).empty()) continue;
    if (offset + tenant.bytes <= other.memory.begin) break;
    offset = std::max(offset, other.memory.end);
  }
  return offset;
}

}  // namespace

ArenaSizes place(Tape& tape, const Plan& plan) {
  // Saved activations nest like a stack, so placing the longest-lived first leaves no holes among them.
  std::vector<Tenant> tenants = find_tenants(tape, plan);
  std::stable_sort(tenants.begin(), tenants.end(),
                   [](const Tenant& a, const Tenant& b) { return a.lifetime.size() > b.lifetime.size(); });

  ArenaSizes sizes;
  std::vector<Tenant> placed;
  for (Tenant& tenant : tenants) {
    Activation& activation = tape.activations[tenant.id];
    if (activation.lasting) {
      activation.offset = std::exchange(sizes.lasting, sizes.lasting + tenant.bytes);
    } else if (!tenant.lifetime.empty()) {
      activation.offset = lowest_gap(placed, tenant);
      tenant.memory = Range{0, tenant.bytes}.shifted(activation.offset);
      sizes.passing = std::max(sizes.passing, tenant.memory.end);
      const auto higher = std::find_if(placed.begin(), placed.end(), [&](const Tenant& other) {
        return other.memory.begin > activation.offset;
      });
      placed.insert(higher, tenant);
    }
  }
  return sizes;
}

}  // namespace troupe
