// Takes a head over the vocabulary through the targets a chunk at a time, forward and backward.
#pragma once

#include "model/layers/head.hpp"
#include "model/layers/targets.hpp"
#include "model/layers/tenant_lora.hpp"

namespace troupe {

class ChunkedHead {
 public:
  struct Chunk {
    Targets targets;
    Value selected;    // The targets' hidden states.
    Value padded;      // Their logits, then zeros.
    Value statistics;  // Every tensor rank's, from which each can work out the whole softmax.
    std::optional<LoraBranches> lora;
    std::optional<TenantLora> tenants;
  };

  // Logits are divided by the temperature.
  ChunkedHead(Graph& graph, const TokenHead& head, double temperature = 1);

  // They start at the same targets whatever the capacity, so that it has no part in any sum's rounding.
  std::vector<Targets> chunks() const;

  // With `scores`, which has a row for every target, it fills the chunk's rows as kernel::TargetScores does.
  Chunk project(const Targets& targets, std::optional<Value> scores = {}) const;

  // The same chunk with new logits, so that the earlier ones need not be kept.
  Chunk project_again(Chunk chunk) const;

  // Each of these ends a chunk. The first is as the function of its name, for the chunk's targets. The second
  // adds no loss, and differentiates the sum of -log p(label) times each target's row of `weights`.
  void add_log_loss(const Chunk& chunk, std::optional<int64_t> weights);
  void differentiate(const Chunk& chunk, Value weights);

 private:
  Value logits_of(const Chunk& chunk) const { return chunk.padded.columns({0, table_.ids.own.size()}); }
  void project_back(const Chunk& chunk);

  Graph& graph_;
  const TokenTable table_;
  const float scale_;
  const float cap_;  // Of the scaled logits.
  const Value hidden_;
  std::optional<Value> hidden_gradient_;
};

// A row for each target, with its log-probability at this temperature.
Value log_probabilities(Graph& graph, const TokenHead& head, double temperature);

}  // namespace troupe
