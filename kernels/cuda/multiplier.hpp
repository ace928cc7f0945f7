// Runs one stream's matrix products, and owns the algorithms chosen for them.
//
// Only a's row count varies with the batch, in every form that a layer uses. Counts that are within a quarter
// of each other share an algorithm, so there are few, and all can be chosen before the first step.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>

#include "kernels/cuda/cublas.hpp"
#include "kernels/cuda/queue.hpp"
#include "kernels/cuda/scratch.hpp"

namespace troupe::cuda {

class Multiplier {
 public:
  // `note` is told of the first product that cuBLASLt declines.
  Multiplier(Device& device, int gpu, Scratch& scratch, std::function<void(const std::string&)> note);

  void run(const Queue& queue, kernel::Matmul call);

 private:
  using Algorithm = std::optional<cublasLtMatmulAlgo_t>;
  using Form = std::array<int64_t, 18>;

  void prepare(const Queue& queue, const kernel::Matmul& call);
  void load(const Queue& queue, const kernel::Matmul& call, const cublasLtMatmulAlgo_t& algorithm);
  View usable_bias(const Queue& queue, const kernel::Matmul& call);
  Algorithm shared_algorithm(const kernel::Matmul& call);

  Cublas cublas_;
  Scratch& scratch_;
  std::function<void(const std::string&)> note_;
  std::map<Form, Algorithm> algorithms_;
};

}  // namespace troupe::cuda
