#include "tests/kernels/backends.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <list>

#include "core/cpu/cpu_device.hpp"
#include "kernels/cpu/cpu_kernels.hpp"

namespace troupe::test {

namespace {

bool is_batch_invariant = false;

}  // namespace

BatchInvariant::BatchInvariant() { is_batch_invariant = true; }
BatchInvariant::~BatchInvariant() { is_batch_invariant = false; }

void for_each_family(const std::function<void(std::span<const Backend>)>& visit, Members members) {
  CpuKernels kernels(is_batch_invariant);
  std::list<CpuDevice> devices;
  for (const int threads : {1, 2, 5})
    if (devices.empty() || members == Members::all) devices.emplace_back(CpuOptions{.threads = threads});
  hwy::SetSupportedTargetsForTest(0);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::vector<Backend> family;
    for (CpuDevice& device : devices)
      family.push_back({fmt::format("{} on {} threads", hwy::TargetName(target), device.options().threads),
                        device, kernels});
    visit(family);
  }
  hwy::SetSupportedTargetsForTest(0);
}

void for_each_backend(const std::function<void(const Backend&)>& visit) {
  const auto visit_first = [&](std::span<const Backend> family) {
    SCOPED_TRACE(family.front().name);
    visit(family.front());
  };
  for_each_family(visit_first, Members::first);
}

}  // namespace troupe::test
