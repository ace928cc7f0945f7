// What the pass scheduler does for a model or a sampler. Everything in it has been checked.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <variant>

#include "actors/steps/calls.hpp"

namespace troupe::steps {

// No row is empty, and its vectors are equally long. `earlier` is empty for cross_entropy, whose weights are
// the advantages.
struct ScoredRow {
  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;
  std::vector<float> advantages;
  std::vector<float> earlier;
};

namespace work {

// -> Done. It comes first, and its id has never been used.
struct Open {
  AdapterStart start;
};

struct Score {                                         // -> reply::Scores
  std::shared_ptr<const std::vector<ScoredRow>> rows;  // At least one.
  TokenLoss loss;
  bool backward = false;
};

// AdamStep -> reply::Updated. The gradient is cleared. If its norm is not finite, nothing else changes.

// -> Done. Creates a safetensors file with PEFT's tensors in f32, and does not sync it.
struct Save {
  std::string file;
  bool with_moments = false;
  std::map<std::string, std::string> metadata;
};

// -> reply::Samples, for an adapter that is not trained. The prompt and max_tokens fit within max_length.
struct Sample {
  std::vector<int32_t> prompt;
  int64_t samples = 1;
  int64_t max_tokens = 0;
  int64_t seed = 0;
  SamplingRule rule;
  std::vector<int32_t> stop_ids;
  std::vector<std::string> stop_texts;
};

// -> Done. It does not wait: the adapter's work that has no result yet is Lost.
struct Close {};

struct Done {};

// The ranks have ended, and the adapter with them. All of its other work, earlier or later, is Lost too. Work
// for a new adapter waits until there are ranks again.
struct Lost {};

// It has changed nothing. If Open fails, the adapter's other work gets the same answer.
struct Failed {
  std::string reason;
};

using Task = std::variant<Open, Score, AdamStep, Save, Sample, Close>;
using Result = std::variant<Done, Lost, Failed, reply::Scores, reply::Updated, reply::Samples>;

}  // namespace work

// An adapter's work takes effect in the order in which it was sent, so none need wait for an earlier result.
// Its results depend on that work alone, bit for bit. They come in order too, but for samples and failures.
struct Work {
  AdapterId adapter = 0;  // Positive.
  std::string client;     // Turns are fair between these.
  work::Task task;
  std::function<void(work::Result)>
      done;  // It is called once, on the scheduler's thread, and must not block.
};

using WorkAddress = Address<Work>;

}  // namespace troupe::steps
