// The stand-in has no cuDNN, so all attention takes the general path.
#include <utility>

#include "kernels/cuda/fused_attention.hpp"

namespace troupe::cuda {
namespace {

class DecliningAttention final : public FusedAttention {
 public:
  explicit DecliningAttention(std::function<void(const std::string&)> note) : note_(std::move(note)) {}

  void prepare(const kernel::Attention& /*call*/) override { decline(); }
  void prepare(const kernel::AttentionBackward& /*call*/) override { decline(); }
  bool launch(const kernel::Attention& /*call*/) override { return decline(); }
  bool launch(const kernel::AttentionBackward& /*call*/) override { return decline(); }

 private:
  bool decline() {
    if (note_) std::exchange(note_, nullptr)("attention takes the general path: the stand-in has no cuDNN");
    return false;
  }

  std::function<void(const std::string&)> note_;
};

}  // namespace

std::unique_ptr<FusedAttention> make_fused_attention(Device& /*device*/, int /*gpu*/, cudaStream_t /*stream*/,
                                                     std::function<void(const std::string&)> note) {
  return std::make_unique<DecliningAttention>(std::move(note));
}

std::string cudnn_version() { return ""; }

}  // namespace troupe::cuda
