// Runs a whole job with its ranks as threads, where a test can slow down or tamper with their parts.
#pragma once

#include <optional>

#include "actors/rank/backend.hpp"
#include "actors/rank/drivers/driver.hpp"
#include "actors/rank/hook.hpp"
#include "actors/rank/rank.hpp"
#include "comm/control/rank_protocol.hpp"
#include "io/json_file.hpp"
#include "model/objectives/cross_entropy.hpp"
#include "tests/harness/tensors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/flags.hpp"

namespace troupe::test {

struct Meddling {
  // Seeds pauses before stream work and before messages. Each stream of each rank gets a pace of its own.
  std::optional<uint64_t> delay_seed;
  // Called instead of group.enqueue(stream, call), once training has begun unless `from_the_start`.
  std::function<void(int64_t rank, GroupKind kind, Group& group, Stream& stream, const Collective& call)>
      enqueue;
  bool from_the_start = false;

  // Gives a rank its hooks.
  std::function<std::vector<Hook*>(int64_t rank)> hooks;

  // Called on a stream's thread before each piece of its work.
  std::function<void(int64_t rank, std::string_view stream)> before_work;
  std::chrono::seconds collective_timeout{60};

  Trace* trace = nullptr;  // Of rank 0.

  bool predicts = false;  // The held-out rows, in the place of training.
  Objective objective;
  decltype(RankOptions::make_driver) make_driver;
};

struct Trained {
  std::vector<std::string> errors;  // By rank. Empty if all succeeded.
  std::vector<control::StepDone> steps;
  std::vector<control::EvaluationDone> evaluations;
  std::vector<control::Saved> saves;  // By rank 0.
  std::vector<control::Ready> memory;
  Tensors weights;
  std::vector<control::Generation> generations;         // Their advantages follow from their ids.
  std::map<int64_t, std::vector<int32_t>> completions;  // By row.

  std::vector<double> losses() const;
};

// One of the tiny models, with the rows beside it.
Flags fixture_job(const std::string& model);

// The job with its rows held out. It trains on copies of them that begin with another id.
Flags holding_out(const Flags& job, const Scratch& scratch);

// A Llama with these changes to a tiny config, and rows of these lengths, both random.
Flags random_job(const Scratch& scratch, const Json& config, const std::vector<int64_t>& lengths);

Trained try_training(const Flags& flags, const Meddling& meddling = {});

// Throws if a rank fails.
Trained train(const Flags& flags, const Meddling& meddling = {});

// What the ranks' sampler writes after each prompt, greedily unless the flags say otherwise.
std::vector<std::vector<int32_t>> complete(const Flags& flags,
                                           const std::vector<std::vector<int32_t>>& prompts,
                                           int64_t new_tokens, const Meddling& meddling = {});

// One step of plain SGD over all of the fixture's rows, so large that it leaves the gradient in the weights.
Flags gradient_step();

// Layouts that between them use every kind of parallelism, gradient checkpointing and offload, for a model
// with at least two key/value heads and four query heads. Each takes all of the fixture's rows in one step.
std::vector<Flags> mixed_layouts();

// `model` is a fixture's model or adapter, or an absolute path.
Tensors gradients_in(const std::string& model, const Tensors& after_step);

}  // namespace troupe::test
