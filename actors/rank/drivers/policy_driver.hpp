// Drives GRPO: samples a generation, has the supervisor score it, and trains on it for one step or several.
#pragma once

#include "actors/rank/drivers/staged_driver.hpp"
#include "config/generation_shape.hpp"
#include "model/objectives/metric_totals.hpp"
#include "model/sampling/sampler.hpp"

namespace troupe {

class PolicyDriver final : public StagedDriver {
 public:
  explicit PolicyDriver(DriverContext given);

  using StagedDriver::obey;
  void obey(const control::Scored& scored) override { scores_[scored.id] = scored; }

 private:
  // What the parts of a step or an evaluation add up to.
  struct Sums {
    MetricTotals metrics;
    Figures figures;
  };

  std::optional<Stage> train(const Command& step) override;
  std::optional<Stage> evaluate(const Command& evaluation) override;

  void begin_sampling(control::GenerationId id, int64_t after_step);
  std::optional<Stage> sample(const Command& task);

  // Each completion's TokenFacts::share, in a step that has the completions `batch`.
  std::vector<float> shares_in(const control::Generation& generation, Range batch) const;
  // For the completions `part`, whose shares begin `shares`.
  Stage learn(const Command& task, control::GenerationId id, Range part, std::span<const float> shares,
              bool is_last_part);
  int64_t tokens_in(const control::Generation& generation) const;
  int64_t longest_in(const control::Generation& generation) const;  // With its prompt.
  void forget(control::GenerationId id);

  const GenerationShape shape_;
  std::map<control::GenerationId, control::Generation> generations_;
  std::map<control::GenerationId, control::Scored> scores_;

  std::optional<Sampler> sampler_;
  control::Generation unfinished_;  // What it is writing.
  bool awaits_tokens_ = false;

  std::shared_ptr<Sums> sums_;
  std::vector<float> held_out_shares_;
  int64_t completions_evaluated_ = 0;
  int64_t longest_held_out_ = 0;
};

}  // namespace troupe
