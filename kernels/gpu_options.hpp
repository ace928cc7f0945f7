// How a job wants a GPU's kernels chosen, and the memory that they may take for it.
#pragma once

#include "kernels/kernels.hpp"
#include "kernels/trials.hpp"

namespace troupe {

enum class AttentionPath { automatic, cudnn, own };

struct GpuChoices {
  AttentionPath attention = AttentionPath::automatic;
  bool tf32 = false;
  bool deterministic = false;           // Only kernels that sum in a fixed order may run.
  int64_t matmul_workspace = 32 << 20;  // Bytes.
  int64_t decoded_bytes = 64 << 20;     // The most of a packed matrix that is decoded at once.
  bool batch_invariant = false;         // As in CpuKernels.

  // cuDNN is ahead where it has instructions that troupe's own attention lacks: wgmma, and its successor.
  bool wants_cudnn(int capability) const;

  // The most that cuDNN's attention may take for a call, with the copies of its operands.
  int64_t cudnn_memory_limit(const kernel::Attention& call) const;

  // The most that a stream's kernels keep besides cuDNN's memory, whatever its calls are.
  int64_t fixed_memory() const;
};

struct GpuKernelOptions {
  using Tell = std::function<void(const std::string&)>;

  GpuChoices choices;
  Trials* trials = nullptr;  // Optional.
  // `note` and `warn` may be called from any thread, and repeatedly with the same text.
  Tell note = [](const std::string&) {};  // Which path is in use.
  Tell warn = [](const std::string&) {};  // Why a path is slow, and what that costs.
};

}  // namespace troupe
