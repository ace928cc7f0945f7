// A random model of a real one's shape, trained for a few steps on one GPU to measure it.
#pragma once

#include "tests/cuda/check/inputs.hpp"
#include "tests/cuda/check/stages.hpp"

namespace troupe::gpu_check {

// Qwen2.5's smallest two, or for a rehearsal a tiny one.
std::span<const Shape> speed_shapes(const Stage& stage);

// Gemma 3, Qwen3-MoE and Qwen3.5.
std::span<const Shape> family_shapes(const Stage& stage);

struct Measured {
  double tokens_per_second = 0;  // Of the median step after warm-up.
  int64_t peak = 0;              // By the driver's count.
  int64_t tensors = 0;           // By the program's own.
  double seconds = 0;            // Of the whole process.
  Json first_step;
  std::string notes;
};

class SpeedJob {
 public:
  static constexpr int64_t steps = 7;
  static constexpr int64_t warm_up_steps = 2;
  static constexpr int64_t accumulated = 4;

  // The rows' lengths repeat. By default each is as long as length().
  SpeedJob(const Stage& stage, const Shape& shape, std::vector<int64_t> lengths = {});

  int64_t length() const { return stage_.options.tiny ? 8 : 1024; }

  // The rows of a micro-batch that each side can hold: a power of two up to 16, or 0.
  int64_t own_rows() const;
  int64_t peer_rows() const;

  std::string title(const std::string& what, int64_t rows) const;

  // Both throw Skipped if the rows do not fit.
  Measured run_troupe(int64_t rows, const test::Flags& more = {});
  Measured run_pytorch(int64_t rows, bool compiled);

  // A rehearsal has none.
  std::string figures(const Measured& measured) const;

 private:
  int64_t rows_that_fit(int64_t bytes_per_token) const;
  test::Flags prepare(int64_t rows, int64_t rows_that_fit, const std::filesystem::path& output);

  const Stage& stage_;
  const Shape shape_;
  const std::vector<int64_t> lengths_;
};

}  // namespace troupe::gpu_check
