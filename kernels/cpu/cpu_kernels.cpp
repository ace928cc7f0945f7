#include "kernels/cpu/cpu_kernels.hpp"

#include "core/cpu/cpu_stream.hpp"
#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/invariant.hpp"
#include "kernels/operands.hpp"
#include "kernels/timed_kernels.hpp"
#include "kernels/work_size.hpp"

namespace troupe {
namespace {

void run_call(ThreadPool& pool, const KernelCall& call, bool invariant) {
  if (!kernel::has_work(call)) return;
  std::visit(
      [&](const auto& arguments) {
        if constexpr (requires { cpu::run_invariantly(pool, arguments); }) {
          if (invariant) return cpu::run_invariantly(pool, arguments);
        }
        cpu::run(pool, arguments);
      },
      call);
}

void run_and_time(CpuStream& stream, const KernelCall& call, bool invariant) {
  std::optional<KernelTime> time = kernel::pick_for_timing(call, stream.watch());
  const int64_t begin = time ? Span::now() : 0;
  run_call(stream.pool(), call, invariant);
  if (!time) return;
  time->seconds = static_cast<float>(Span::now() - begin) * 1e-9F;
  stream.watch()->note_time(*time);
}

}  // namespace

void CpuKernels::launch(Stream& stream, const KernelCall& call) {
  CpuStream& queue = CpuStream::from(stream);
  queue.enqueue_kernel(
      name_of(call), queue.is_traced() ? kernel::size_of_work(call) : WorkSize{},
      [&queue, call, invariant = batch_invariant_] { run_and_time(queue, call, invariant); });
}

// Each sequence gets one thread.
void CpuKernels::launch_side_by_side(Stream& stream, const std::vector<std::vector<KernelCall>>& sequences) {
  if (sequences.size() < 2) return Kernels::launch_side_by_side(stream, sequences);
  CpuStream& queue = CpuStream::from(stream);
  queue.enqueue_kernel("small kernels", {}, [&pool = queue.pool(), sequences, invariant = batch_invariant_] {
    pool.for_each(std::ssize(sequences), [&](int64_t index) {
      ThreadPool alone(1);
      for (const KernelCall& call : sequences[index]) run_call(alone, call, invariant);
    });
  });
}

}  // namespace troupe
