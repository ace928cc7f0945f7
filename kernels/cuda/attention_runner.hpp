// Runs one stream's attention, each call by the first path that takes it and has passed its trial: cuDNN's,
// troupe's own on tensor cores, or the general one. All give the same log_sum, so any may run the backward of
// another's forward.
#pragma once

#include <set>

#include "kernels/cuda/cudnn/planned_attention.hpp"
#include "kernels/cuda/queue.hpp"
#include "kernels/cuda/stream_context.hpp"

namespace troupe::cuda {

class AttentionRunner {
 public:
  AttentionRunner(StreamContext& context, cudaStream_t stream);

  // Preparing throws InputError if the job insists on cuDNN and cannot have it.
  void run(const Queue& queue, const kernel::Attention& call);
  void run(const Queue& queue, const kernel::AttentionBackward& call);

 private:
  template <class Call>
  void launch(const Queue& queue, const Call& call);
  template <class Call>
  void prepare(const Queue& queue, const Call& call);
  template <class Call>
  bool prepare_cudnn(const Call& call);
  template <class Call>
  void prepare_flash(const Queue& queue, const Call& call, const std::string& subject);

  void run_flash(const Queue& queue, const kernel::Attention& call);
  void run_flash(const Queue& queue, const kernel::AttentionBackward& call);
  bool flash_takes(const kernel::Attention& call) const;
  void explain_own_path(const kernel::Attention& call, bool aligned) const;

  StreamContext& context_;
  cudaStream_t stream_;
  std::optional<cudnn::PlannedAttention> cudnn_;  // If the job wants it.
  Defect flash_defect_;
  std::set<std::string> prepared_;
};

}  // namespace troupe::cuda
