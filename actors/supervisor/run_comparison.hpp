// Compares what two runs left behind: each step's loss and gradients, and then the weights.
#pragma once

#include <filesystem>
#include <optional>

#include "io/weights/tensor_files.hpp"

namespace troupe {

// A folder with a job's output in `model`, logged at every step, and a GradientDump's in `gradients`.
struct RunRecord {
  std::filesystem::path folder;

  std::filesystem::path model() const { return folder / "model"; }
  std::filesystem::path gradients() const { return folder / "gradients"; }
};

// `error` and `allowed` are relative errors.
struct Discrepancy {
  int64_t step = 0;
  std::string what;  // "the gradient of model.norm.weight"
  double error = 0;
  double allowed = 0;
};

struct Comparison {
  int64_t steps = 0;      // The steps whose gradients were compared.
  bool cut_short = true;  // A step overflowed in one run only, so the weights were not compared.
  std::optional<Discrepancy> first_beyond;
  Discrepancy largest;  // Among the losses and gradients.
};

struct ComparisonRules {
  std::vector<TensorInfo> tensors;  // In order of first use.
  std::filesystem::path start;      // The model before training.
  double tolerance = 0;
  bool normalising = false;  // Whether the optimizer scales each element's step, as AdamW does.
  bool pure_bf16 = false;
};

// Gradients are taken in the order that backward finishes them, so the first to differ is nearest to the
// cause.
Comparison compare_runs(const RunRecord& actual, const RunRecord& expected, const ComparisonRules& rules);

}  // namespace troupe
