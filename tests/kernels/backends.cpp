#include "tests/kernels/backends.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <array>

#include "core/cpu/cpu_device.hpp"
#include "kernels/cpu/cpu_kernels.hpp"

namespace troupe::test {

void for_each_family(const std::function<void(std::span<const Backend>)>& visit) {
  CpuKernels kernels;
  CpuDevice one({.threads = 1});
  CpuDevice two({.threads = 2});
  CpuDevice five({.threads = 5});
  hwy::SetSupportedTargetsForTest(0);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    const auto backend = [&](CpuDevice& device) {
      return Backend{fmt::format("{} on {} threads", hwy::TargetName(target), device.options().threads),
                     device, kernels};
    };
    visit(std::array{backend(one), backend(two), backend(five)});
  }
  hwy::SetSupportedTargetsForTest(0);
}

void for_each_backend(const std::function<void(const Backend&)>& visit) {
  for_each_family([&](std::span<const Backend> family) {
    SCOPED_TRACE(family.front().name);
    visit(family.front());
  });
}

}  // namespace troupe::test
