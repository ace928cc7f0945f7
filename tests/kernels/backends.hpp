// The back ends that every kernel test runs on. A new one is added here and nowhere else.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "core/device.hpp"
#include "kernels/kernels.hpp"

namespace troupe::test {

struct Backend {
  std::string name;
  Device& device;
  Kernels& kernels;
};

// While it lives, the back ends' kernels are batch-invariant.
class BatchInvariant {
 public:
  BatchInvariant();
  BatchInvariant(const BatchInvariant&) = delete;
  BatchInvariant& operator=(const BatchInvariant&) = delete;
  ~BatchInvariant();
};

enum class Members { first, all };

// Visits each set of back ends that must agree bit for bit: on the CPU, one instruction set on 1, 2 and 5
// threads.
void for_each_family(const std::function<void(std::span<const Backend>)>& visit,
                     Members members = Members::all);

// Visits one back end of each family.
void for_each_backend(const std::function<void(const Backend&)>& visit);

}  // namespace troupe::test
