#include "kernels/cpu/cpu_kernels.hpp"

#include "core/cpu/cpu_stream.hpp"
#include "kernels/cpu/bodies.hpp"
#include "kernels/operands.hpp"
#include "kernels/work_size.hpp"

namespace troupe {

void CpuKernels::launch(Stream& stream, const KernelCall& call) {
  CpuStream& queue = CpuStream::from(stream);
  queue.enqueue_kernel(name_of(call), queue.is_traced() ? kernel::size_of_work(call) : WorkSize{},
                       [&pool = queue.pool(), call] {
                         if (!kernel::has_work(call)) return;
                         std::visit([&](const auto& arguments) { cpu::run(pool, arguments); }, call);
                       });
}

}  // namespace troupe
