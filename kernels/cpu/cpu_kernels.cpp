#include "kernels/cpu/cpu_kernels.hpp"

#include "core/cpu/cpu_stream.hpp"
#include "kernels/cpu/bodies.hpp"
#include "kernels/operands.hpp"

namespace troupe {

void CpuKernels::launch(Stream& stream, const KernelCall& call) {
  CpuStream& queue = CpuStream::from(stream);
  const char* name = std::visit([](const auto& arguments) { return arguments.name; }, call);
  queue.enqueue(name, [&pool = queue.pool(), call] {
    if (!kernel::has_work(call)) return;
    std::visit([&](const auto& arguments) { cpu::run(pool, arguments); }, call);
  });
}

}  // namespace troupe
