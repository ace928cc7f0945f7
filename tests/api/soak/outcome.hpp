// What a job leaves, and how it is compared with what an unbroken run leaves.
#pragma once

#include <optional>

#include "io/json_file.hpp"
#include "tests/api/soak/soak_job.hpp"
#include "tests/harness/tensors.hpp"

namespace troupe::test {

struct Outcome {
  static Outcome in(const std::filesystem::path& output_dir);

  Tensors weights;
  std::optional<Json> log;
  std::string completions;  // GRPO's lines.
};

// Trains with no fault, in a folder of its own. Throws if that fails.
Outcome unbroken_run(const Flags& job);

// Compares the weights, and the logs if `actual` has one.
testing::AssertionResult has_same_bits(const Outcome& actual, const Outcome& expected);

// The unbroken run, on one rank, of the recipe that all elastic jobs of one kind share.
//
// Rounding may change a step's update by fp32_tolerance of its size. Those errors at worst add up, while
// the updates go at least as far as a random walk. So the change in each weight tensor may be off by
// fp32_tolerance * sqrt(steps) of its norm, and each logged number likewise. Tokens must be the same.
//
// No such bound holds once rounding has flipped a sampled token or a choice of experts. So the recipe takes
// the first seed that has no tie that close: its runs must stay within the bound, on the same tokens, when
// every update is made larger or smaller by fp32_tolerance. No run with faults has a say in that.
class Reference {
 public:
  // Throws if no seed will do, or if the bound would let a lost step pass.
  Reference(JobKind kind, int64_t first_seed);

  int64_t seed() const { return seed_; }

  testing::AssertionResult is_within_rounding(const Outcome& actual) const;

 private:
  int64_t seed_;
  Tensors start_;
  Outcome end_;
};

}  // namespace troupe::test
