// cuDNN itself, behind an interface that hides its frontend's headers. The library is loaded on first use, so
// the module works without it. frontend.cpp has the bodies, or no_frontend.cpp in a build without cuDNN.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "kernels/cuda/cudnn/graph_shape.hpp"

namespace troupe::cuda::cudnn {

// cuDNN is missing, or will not do what was asked. The message is a clause, such as "cuDNN is too old".
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Device addresses for one run of a graph, each aligned to 16 bytes.
struct Bindings {
  PerOperand<void*> operands{};
  PerOperand<int64_t*> offsets{};  // [documents + 1]: each document's first element, then the end.
  int32_t* lengths = nullptr;      // [documents]
  void* workspace = nullptr;
};

// A compiled graph. It must not outlive its planner.
class Plan {
 public:
  virtual ~Plan() = default;
  virtual int64_t workspace_bytes() const = 0;

  // Enqueues on the planner's stream. Throws RunError.
  virtual void run(const Bindings& bindings) = 0;
};

class Planner {
 public:
  virtual ~Planner() = default;

  // Takes up to seconds. Throws Refusal.
  virtual std::unique_ptr<Plan> plan(const GraphShape& shape) = 0;
};

// Throws Refusal.
std::unique_ptr<Planner> make_planner(int gpu, int architecture, cudaStream_t stream);

// Each checks a graph for the GPU that `properties` describes in cuDNN's JSON, which need not be present, and
// throws Refusal. check_support does all of planning but the compilation. check_compilation also compiles,
// for which the driver must agree to load the code, and returns the workspace's bytes.
void check_support(const GraphShape& shape, int architecture, std::string_view properties);
int64_t check_compilation(const GraphShape& shape, int architecture, std::string_view properties);

// Such as "9.19.0", or empty if cuDNN is missing.
std::string library_version();

}  // namespace troupe::cuda::cudnn
