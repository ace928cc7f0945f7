// Drives DPO, KTO and reward modelling. It first finds the reference's log-probabilities with the starting
// weights, so that no second model is ever held.
#pragma once

#include "actors/rank/drivers/preference_rows.hpp"
#include "actors/rank/drivers/staged_driver.hpp"

namespace troupe {

class PreferenceDriver final : public StagedDriver {
 public:
  // `on_references` is called once they are all known, if some were not. No round is in flight then.
  PreferenceDriver(DriverContext given, std::function<void()> on_references);

  // While it does, the rank must have its starting weights.
  bool is_preparing() const override { return rows_scored_ < rows_to_score_; }

 private:
  struct Unscored {
    bool held_out = false;
    std::vector<int64_t> rows;
    bool mismatched = false;
  };

  // What the parts of a step or an evaluation add up to.
  struct Sums {
    PreferenceRows::Totals totals;
    MetricTotals metrics;
    double loss = 0;
  };

  void find_unscored();
  std::optional<Stage> prepare() override;
  std::optional<Stage> train(const Command& step) override;
  std::optional<Stage> evaluate(const Command& evaluation) override;

  void take_up(bool held_out, std::vector<int64_t> rows, int64_t step);
  std::optional<Stage> advance(const Command& task, bool is_last_part);
  int64_t held_out_part() const;
  Command command_for(Command command, std::vector<Document> documents, bool held_out) const;

  const kernel::PreferenceRule rule_;
  const std::function<void()> on_references_;
  control::References references_;
  std::deque<Unscored> unscored_;
  int64_t rows_to_score_ = 0;
  int64_t rows_scored_ = 0;

  std::shared_ptr<Sums> sums_;
  std::shared_ptr<PreferenceRows> part_;  // The rows at hand, until their loss has been asked for.
  enum class Baseline { wanted, awaited, known } baseline_ = Baseline::known;
  int64_t rows_evaluated_ = 0;
  int64_t longest_held_out_ = 0;
};

}  // namespace troupe
