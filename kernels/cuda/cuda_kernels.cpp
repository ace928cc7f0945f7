#include "kernels/cuda/cuda_kernels.hpp"

#include <map>
#include <mutex>

#include "core/cuda/cuda_calls.hpp"
#include "core/cuda/cuda_stream.hpp"
#include "core/cuda/kernel_timer.hpp"
#include "kernels/cuda/attention_runner.hpp"
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/grouped_runner.hpp"
#include "kernels/cuda/matmul_runner.hpp"
#include "kernels/cuda/packed_runner.hpp"
#include "kernels/operands.hpp"
#include "kernels/timed_kernels.hpp"
#include "kernels/work_size.hpp"

namespace troupe::cuda {
namespace {

// Runs one stream's calls. It sets up a library when a call first needs it, as most streams need none.
class StreamKernels {
 public:
  StreamKernels(Device& device, int gpu, const GpuKernelOptions& options, std::atomic<int64_t>& slow_calls)
      : context_{device, gpu, GpuTraits::of(gpu), options, slow_calls, Scratch(device)} {}

  template <class Call>
  void run(const Queue& queue, const Call& call) {
    if constexpr (std::is_same_v<Call, kernel::Matmul>) {
      if (!matmuls_) matmuls_.emplace(context_);
      matmuls_->run(queue, call);
    } else if constexpr (std::is_same_v<Call, kernel::PackedMatmul>) {
      run_packed(queue, context_, call, [&](const kernel::Matmul& part) { this->run(queue, part); });
    } else if constexpr (std::is_same_v<Call, kernel::GroupedMatmul>) {
      const auto multiply = [&](const kernel::GroupedMatmul& part) { grouped_.run(queue, part); };
      call.format.present() ? run_packed(queue, context_, call, multiply) : multiply(call);
    } else if constexpr (requires { forward_of(call); }) {
      if (!attention_) attention_.emplace(context_, queue.stream);
      attention_->run(queue, call);
    } else if constexpr (requires { grouped_.run(queue, call); }) {
      grouped_.run(queue, call);
    } else if constexpr (requires { cuda::run(queue, context_, call); }) {
      cuda::run(queue, context_, call);
    } else if constexpr (requires { cuda::run(queue, context_.scratch, call); }) {
      cuda::run(queue, context_.scratch, call);
    } else {
      cuda::run(queue, call);
    }
  }

 private:
  StreamContext context_;
  std::optional<MatmulRunner> matmuls_;
  std::optional<AttentionRunner> attention_;
  GroupedRunner grouped_{context_};
};

class CudaKernels : public Kernels {
 public:
  CudaKernels(Device& device, int gpu, GpuKernelOptions options)
      : device_(device), gpu_(gpu), options_(std::move(options)) {
    if (options_.trials == nullptr) options_.trials = &plain_trials_;
  }

  // The libraries release their handles on the current GPU. If that has failed, there is nothing to release.
  ~CudaKernels() override { cudaSetDevice(gpu_); }

  void prepare(Stream& stream, const KernelCall& call) override {
    if (!kernel::has_work(call)) return;
    const CudaStream& own = CudaStream::from(stream);
    own.device().make_current();
    run({own.handle(), name_of(call), true, options_.choices.batch_invariant}, call);
  }

  void launch(Stream& stream, const KernelCall& call) override {
    if (!kernel::has_work(call)) return;
    CudaStream& own = CudaStream::from(stream);
    const Work work(stream, name_of(call),
                    own.device().tracer() != nullptr ? kernel::size_of_work(call) : WorkSize{});
    std::optional<KernelTimer> timer;
    if (const std::optional<KernelTime> untimed =
            kernel::pick_for_timing(call, own.device().observers().watch))
      timer.emplace(own, *untimed);
    run({work.handle(), name_of(call), false, options_.choices.batch_invariant}, call);
    own.note_kernel(name_of(call));
    if (timer) timer->end();
  }

  int64_t slow_calls() const override { return slow_calls_; }

 private:
  void run(const Queue& queue, const KernelCall& call) {
    std::visit([&](const auto& arguments) { kernels_of(queue.stream).run(queue, arguments); }, call);
  }

  // A stream finishes its work before it goes, so one that gets the same handle may inherit its memory.
  StreamKernels& kernels_of(cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    return streams_.try_emplace(stream, device_, gpu_, options_, slow_calls_).first->second;
  }

  Device& device_;
  int gpu_;
  GpuKernelOptions options_;
  Trials plain_trials_;
  std::atomic<int64_t> slow_calls_ = 0;
  std::mutex mutex_;  // Guards the map. An entry belongs to the thread that is using its stream.
  std::map<cudaStream_t, StreamKernels> streams_;
};

}  // namespace

std::unique_ptr<Kernels> make_kernels(Device& device, int gpu, GpuKernelOptions options) {
  return std::make_unique<CudaKernels>(device, gpu, std::move(options));
}

}  // namespace troupe::cuda
