// Owns one stream's cuDNN plans and the scratch memory that they share, and picks a plan for each call.
#pragma once

#include <map>

#include "core/device.hpp"
#include "kernels/cuda/cudnn/library.hpp"
#include "kernels/cuda/cudnn/scratch_map.hpp"
#include "kernels/gpu_options.hpp"

namespace troupe::cuda::cudnn {

class PlannedAttention {
 public:
  // Called at most once, for the first call that cuDNN might take. The planner must enqueue on the stream.
  // Throws Refusal.
  using OpenPlanner = std::function<std::unique_ptr<Planner>()>;

  using Run = std::function<void(const Call&)>;
  // Has `run` take calls within the limits, as Trials::Run. It leaves the stream idle.
  using Check = std::function<Defect(const Extent& limits, bool compare, const Run& run)>;

  // `options` must have trials, and outlive this object.
  PlannedAttention(Device& device, int architecture, cudaStream_t stream, const GpuKernelOptions& options,
                   OpenPlanner open_planner);

  // Makes and tries the plans for calls up to this one, each within `memory_limit` bytes. Returns why cuDNN
  // will not take them all, if it will not.
  std::optional<std::string> prepare(const Call& largest, int64_t memory_limit, const Check& check);

  // Returns false, having enqueued nothing, if no plan was prepared for the call.
  bool launch(const Call& call);

 private:
  // The calls of one layout up to one capacity.
  struct Bucket {
    GraphShape shape;
    std::unique_ptr<Plan> plan;
    ScratchMap scratch;
  };

  // These throw Refusal.
  void add_bucket(const Call& largest, const Extent& capacity, int64_t memory_limit, const Check& check);
  Bucket make_bucket(const Layout& layout, const GraphShape& shape);
  Planner& planner();

  void run(const Bucket& bucket, const Call& call);

  Device& device_;
  const int architecture_;
  cudaStream_t stream_;
  const GpuKernelOptions& options_;
  OpenPlanner open_planner_;
  std::optional<std::string> ruled_out_;  // Why cuDNN takes no call at all.
  bool needs_dense_ = false;              // A plan failed its trial on strided operands.
  Buffer scratch_;
  std::unique_ptr<Planner> planner_;
  std::map<Layout, std::vector<Bucket>> buckets_;  // After the planner, so that the plans go first.
};

}  // namespace troupe::cuda::cudnn
