#include "config/mesh.hpp"

#include <fmt/format.h>

#include <numeric>

#include "core/error.hpp"

namespace troupe {
namespace {

std::string divisors_of(int64_t number) {
  std::vector<int64_t> divisors;
  for (int64_t size = 1; size <= number; ++size) {
    if (number % size == 0) divisors.push_back(size);
  }
  return fmt::format("{}", fmt::join(divisors, " or "));
}

void check_expert_size(const Settings& settings) {
  const int64_t tensor = settings.tensor_parallel_size;
  const int64_t peers = settings.num_processes / tensor;
  if (peers % settings.expert_parallel_size == 0) return;
  throw InputError(
      "expert_parallel_size {} does not divide num_processes {}{}; use expert_parallel_size {}, or "
      "num_processes {}",
      settings.expert_parallel_size, settings.num_processes,
      tensor > 1 ? fmt::format(" / tensor_parallel_size {}", tensor) : "", divisors_of(peers),
      tensor * round_up(peers, std::lcm(settings.expert_parallel_size, settings.sequence_parallel_size)));
}

}  // namespace

const char* name_of(GroupKind kind) {
  constexpr std::array names{"world", "tensor", "sequence",    "data",
                             "batch", "expert", "expert data", "custom"};
  return names.at(static_cast<size_t>(kind));
}

Mesh::Mesh(const Settings& settings)
    : tensor_size_(settings.tensor_parallel_size),
      sequence_size_(settings.sequence_parallel_size),
      data_size_(settings.num_processes / (tensor_size_ * sequence_size_)),
      expert_size_(settings.expert_parallel_size) {
  if (ranks() == settings.num_processes) {
    check_expert_size(settings);
    return;
  }
  std::vector<std::string> names;
  std::vector<std::string> sizes;
  for (const auto& [name, size] :
       {std::pair{"tensor_parallel_size", tensor_size_}, {"sequence_parallel_size", sequence_size_}}) {
    if (size == 1) continue;
    names.emplace_back(name);
    sizes.push_back(fmt::format("{} {}", name, size));
  }
  throw InputError("{} does not divide num_processes {}; use num_processes {}, or {} {}",
                   fmt::join(sizes, " x "), settings.num_processes,
                   round_up(settings.num_processes, tensor_size_ * sequence_size_),
                   names.size() == 1 ? names[0] : "a product of", divisors_of(settings.num_processes));
}

GroupSpec Mesh::group(GroupKind kind, int64_t rank) const {
  const Axis place = axis(kind, rank);
  GroupSpec spec{.name = name_of(kind), .index = place.index};
  for (int64_t i = 0; i < place.size; ++i) spec.members.push_back(rank + (i - place.index) * stride(kind));
  return spec;
}

Axis Mesh::axis(GroupKind kind, int64_t rank) const {
  return {rank / stride(kind) % size_of(kind), size_of(kind)};
}

int64_t Mesh::stride(GroupKind kind) const {
  switch (kind) {
    case GroupKind::sequence:
    case GroupKind::data:
    case GroupKind::expert: return tensor_size_;
    case GroupKind::expert_data: return tensor_size_ * expert_size_;
    default: return 1;
  }
}

int64_t Mesh::size_of(GroupKind kind) const {
  switch (kind) {
    case GroupKind::tensor: return tensor_size_;
    case GroupKind::sequence: return sequence_size_;
    case GroupKind::data: return data_size_ * sequence_size_;
    case GroupKind::batch: return tensor_size_ * sequence_size_;
    case GroupKind::expert: return expert_size_;
    case GroupKind::expert_data: return data_size_ * sequence_size_ / expert_size_;
    default: TROUPE_ASSERT(kind == GroupKind::world);
  }
  return ranks();
}

}  // namespace troupe
