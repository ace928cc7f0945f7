#include "kernels/cuda/cuda_kernels.hpp"

#include <map>
#include <mutex>
#include <optional>

#include "core/cuda/cuda_calls.hpp"
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/fused_attention.hpp"
#include "kernels/cuda/multiplier.hpp"
#include "kernels/operands.hpp"

namespace troupe::cuda {
namespace {

using Note = std::function<void(const std::string&)>;

// Runs one stream's calls. It sets up a library when a call first needs it, as most streams need none.
class StreamKernels {
 public:
  StreamKernels(Device& device, int gpu, const Note& note)
      : device_(device), gpu_(gpu), note_(note), scratch_(device) {}

  template <class Call>
  void run(const Queue& queue, const Call& call) {
    if constexpr (requires { cuda::run(queue, scratch_, call); }) {
      cuda::run(queue, scratch_, call);
    } else {
      cuda::run(queue, call);
    }
  }

  void run(const Queue& queue, const kernel::Matmul& call) {
    if (!multiplier_) multiplier_.emplace(device_, gpu_, scratch_, note_);
    multiplier_->run(queue, call);
  }

  void run(const Queue& queue, const kernel::Attention& call) { attend(queue, call); }
  void run(const Queue& queue, const kernel::AttentionBackward& call) { attend(queue, call); }

 private:
  // Both paths are prepared, since cuDNN may accept the largest call and decline another.
  template <class Call>
  void attend(const Queue& queue, const Call& call) {
    if (!fused_attention_) fused_attention_ = make_fused_attention(device_, gpu_, queue.stream, note_);
    if (queue.preparing) fused_attention_->prepare(call);
    if (queue.preparing || !fused_attention_->launch(call)) cuda::run(queue, call);
  }

  Device& device_;
  int gpu_;
  const Note& note_;
  Scratch scratch_;
  std::optional<Multiplier> multiplier_;
  std::unique_ptr<FusedAttention> fused_attention_;
};

class CudaKernels : public Kernels {
 public:
  CudaKernels(Device& device, int gpu, Note note) : device_(device), gpu_(gpu), note_(std::move(note)) {}

  // The libraries release their handles on the current GPU. If that has failed, there is nothing to release.
  ~CudaKernels() override { cudaSetDevice(gpu_); }

  void prepare(Stream& stream, const KernelCall& call) override { run(stream, call, true); }
  void launch(Stream& stream, const KernelCall& call) override { run(stream, call, false); }

 private:
  void run(Stream& stream, const KernelCall& call, bool preparing) {
    if (!kernel::has_work(call)) return;
    const auto run_call = [&]<class Call>(const Call& arguments) {
      const Work work(stream, preparing ? "prepare" : Call::name);
      kernels_of(work.handle()).run({work.handle(), Call::name, preparing}, arguments);
    };
    std::visit(run_call, call);
  }

  // A stream finishes its work before it goes, so one that gets the same handle may inherit its memory.
  StreamKernels& kernels_of(cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    return streams_.try_emplace(stream, device_, gpu_, note_).first->second;
  }

  Device& device_;
  int gpu_;
  Note note_;
  std::mutex mutex_;  // Guards the map. An entry belongs to the thread that is using its stream.
  std::map<cudaStream_t, StreamKernels> streams_;
};

}  // namespace

std::unique_ptr<Kernels> make_kernels(Device& device, int gpu, Note note) {
  if (!note) note = [](const std::string& /*text*/) {};
  return std::make_unique<CudaKernels>(device, gpu, std::move(note));
}

}  // namespace troupe::cuda
