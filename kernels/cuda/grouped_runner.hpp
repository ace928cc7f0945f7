// Runs one stream's grouped matmuls: on tensor cores if those take a call and have passed their trials, and
// else by the plain kernel.
#pragma once

#include <set>

#include "kernels/cuda/queue.hpp"
#include "kernels/cuda/stream_context.hpp"
#include "kernels/experts.hpp"

namespace troupe::cuda {

class GroupedRunner {
 public:
  explicit GroupedRunner(StreamContext& context) : context_(context) {}

  void run(const Queue& queue, const kernel::GroupedMatmul& call);
  void run(const Queue& queue, const kernel::GroupedWeightGradient& call);

 private:
  // What decides a call's path.
  struct Demands {
    DType dtype;
    bool aligned;
    int64_t products;  // If every slot is in use.
  };

  template <class Call>
  void run(const Queue& queue, const Call& call, const Demands& demands);
  template <class Call>
  void prepare_tensor_cores(const Queue& queue, const Call& call);

  StreamContext& context_;
  Defect defect_;
  std::set<std::string> tried_;
};

}  // namespace troupe::cuda
