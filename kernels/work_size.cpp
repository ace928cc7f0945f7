#include "kernels/work_size.hpp"

#include "kernels/contracts/contracts.hpp"

namespace troupe::kernel {

WorkSize size_of_work(const KernelCall& call) {
  return std::visit([](const auto& arguments) { return size_of(arguments); }, call);
}

}  // namespace troupe::kernel
