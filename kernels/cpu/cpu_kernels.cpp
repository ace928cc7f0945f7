#include "kernels/cpu/cpu_kernels.hpp"

#include "core/cpu/cpu_stream.hpp"
#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/invariant.hpp"
#include "kernels/operands.hpp"
#include "kernels/work_size.hpp"

namespace troupe {

void CpuKernels::launch(Stream& stream, const KernelCall& call) {
  CpuStream& queue = CpuStream::from(stream);
  queue.enqueue_kernel(name_of(call), queue.is_traced() ? kernel::size_of_work(call) : WorkSize{},
                       [&pool = queue.pool(), call, invariant = batch_invariant_] {
                         if (!kernel::has_work(call)) return;
                         std::visit(
                             [&](const auto& arguments) {
                               if constexpr (requires { cpu::run_invariantly(pool, arguments); }) {
                                 if (invariant) return cpu::run_invariantly(pool, arguments);
                               }
                               cpu::run(pool, arguments);
                             },
                             call);
                       });
}

}  // namespace troupe
