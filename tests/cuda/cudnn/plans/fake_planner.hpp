// A planner whose plans compute nothing. They reach every element as cuDNN is documented to, through the
// tables and the graph's strides, and check or write a mark that says where the element belongs.
#pragma once

#include <functional>
#include <vector>

#include "kernels/cuda/cudnn/library.hpp"

namespace troupe::test {

// Never zero. In log_sum it fills the low half of the element.
constexpr uint16_t mark(int operand, int64_t token, int64_t col) {
  return static_cast<uint16_t>(1 + (operand * 7919 + token * 1031 + col) % 65521);
}

// What one run was given.
struct PlanRun {
  cuda::cudnn::GraphShape shape;
  std::vector<int32_t> lengths;
  int64_t faults = 0;  // Wrong marks, stray addresses and padding that is not zero.
};

// The test's side of the planner. `runs` may be read once the stream is idle.
struct PlannerLog {
  std::function<bool(const cuda::cudnn::GraphShape&)> refuses = [](const auto&) { return false; };
  int64_t workspace_bytes = 1000;
  int requests = 0;
  std::vector<PlanRun> runs;
};

// The stream must be the stand-in runtime's.
std::unique_ptr<cuda::cudnn::Planner> make_fake_planner(cudaStream_t stream, PlannerLog& log);

}  // namespace troupe::test
