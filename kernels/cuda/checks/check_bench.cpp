#include "kernels/cuda/checks/check_bench.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/cuda/cuda_calls.hpp"
#include "core/error.hpp"

namespace troupe::cuda {

CheckBench::CheckBench(Device& device, cudaStream_t stream)
    : device_(device),
      queue_{stream, "the self-check"},
      findings_(take(Memory::device, DType::u8, sizeof(Findings))),
      host_findings_(take(Memory::host, DType::u8, sizeof(Findings))) {}

View CheckBench::allocate(const View& like, int64_t size) {
  const auto shift =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(like.data) % buffer_alignment) / size_of(like.dtype);
  const View memory = take(Memory::device, like.dtype, shift + size).elements({shift, shift + size});
  poison(memory);
  return memory;
}

View CheckBench::upload(const std::vector<int32_t>& values) {
  const View host = take(Memory::host, DType::i32, std::ssize(values));
  const View list = take(Memory::device, DType::i32, host.size());
  std::ranges::copy(values, host.as<int32_t>());
  check(cudaMemcpyAsync(list.data, host.data, host.bytes(), cudaMemcpyDefault, queue_.stream), queue_.name);
  return list.reshaped(list.size(), 1);
}

// With every bit set, each of the floating-point types is a NaN.
void CheckBench::poison(const View& memory) const {
  check(cudaMemsetAsync(memory.data, 0xff, memory.bytes(), queue_.stream), queue_.name);
}

Defect CheckBench::attempt(const std::function<void()>& work) const {
  Defect defect;
  try {
    work();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const RunError& error) {
    defect = error.what();
  }
  synchronize();
  return defect;
}

Defect CheckBench::judge(std::string_view result) const {
  check(cudaMemcpyAsync(host_findings_.data, findings_.data, findings_.bytes(), cudaMemcpyDefault,
                        queue_.stream),
        queue_.name);
  check(cudaMemsetAsync(findings_.data, 0, findings_.bytes(), queue_.stream), queue_.name);
  synchronize();
  const Findings& found = *host_findings_.as<Findings>();
  if (found.compared == 0) return fmt::format("its {} could not be compared", result);
  if (found.wrong == 0) return std::nullopt;
  return fmt::format("its {} has {:.4g} in row {}, column {}, where {:.4g} is right", result, found.got,
                     found.row, found.col, found.right);
}

View CheckBench::take(Memory memory, DType dtype, int64_t size) {
  return buffers_.emplace_back(device_.allocate(memory, dtype, size, queue_.name)).view();
}

void CheckBench::synchronize() const { check(cudaStreamSynchronize(queue_.stream), queue_.name); }

}  // namespace troupe::cuda
