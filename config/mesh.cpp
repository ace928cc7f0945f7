#include "config/mesh.hpp"

#include <fmt/format.h>

#include "core/error.hpp"

namespace troupe {

Mesh::Mesh(const Settings& settings)
    : tensor_size_(settings.tensor_parallel_size), data_size_(settings.num_processes / tensor_size_) {
  if (ranks() == settings.num_processes) return;
  std::vector<int64_t> divisors;
  for (int64_t size = 1; size <= settings.num_processes; ++size) {
    if (settings.num_processes % size == 0) divisors.push_back(size);
  }
  throw InputError(
      "tensor_parallel_size {} does not divide num_processes {}; use num_processes {}, or "
      "tensor_parallel_size {}",
      tensor_size_, settings.num_processes, round_up(settings.num_processes, tensor_size_),
      fmt::join(divisors, " or "));
}

GroupSpec Mesh::group(GroupKind kind, int64_t rank) const {
  const auto spaced = [rank](const char* name, int64_t size, int64_t step) {
    GroupSpec spec{.name = name, .index = rank / step % size};
    for (int64_t i = 0; i < size; ++i) spec.members.push_back(rank + (i - spec.index) * step);
    return spec;
  };
  switch (kind) {
    case GroupKind::tensor: return spaced("tensor", tensor_size_, 1);
    case GroupKind::data: return spaced("data", data_size_, tensor_size_);
    case GroupKind::batch: return spaced("batch", tensor_size_, 1);
    case GroupKind::world: break;
  }
  return spaced("world", ranks(), 1);
}

}  // namespace troupe
