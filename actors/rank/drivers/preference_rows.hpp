// The documents of DPO, KTO and reward modelling, what is known of each beforehand, and what their results
// say.
#pragma once

#include "actors/rank/drivers/driver_context.hpp"
#include "model/objectives/metric_totals.hpp"
#include "model/objectives/preference.hpp"

namespace troupe {

// Some rows of one split, which are a step's or part of an evaluation's.
class PreferenceRows {
 public:
  // What divides the losses.
  struct Totals {
    int64_t rows = 0;
    int64_t chosen_targets = 0;
  };

  // `step` keys dropout. The context must outlive this.
  PreferenceRows(const DriverContext& context, bool held_out, std::vector<int64_t> rows, int64_t step);

  static Totals totals_of(const DriverContext& context, bool held_out, std::span<const int64_t> rows);

  int64_t count() const { return std::ssize(rows_); }

  // Without facts, their commands have no loss, and only find the sums.
  std::vector<Document> documents() const;

  // KTO estimates the divergence on each prompt with its neighbour's answer.
  std::vector<Document> mismatched() const;

  // Each takes the results of the documents of its name.
  void note_references(std::span<const double> results, bool of_mismatched, control::References& all) const;
  void set_kto_baseline(std::span<const double> results, const control::References& references);
  void set_pair_baselines(std::span<const double> results, Totals totals);

  void set_facts(const control::References& references, Totals totals);
  void add_metrics(std::span<const double> results, MetricTotals& metrics) const;

 private:
  Document document_of(DriverContext::Answered answered, int64_t row, int64_t side) const;
  const std::vector<float>& own(const control::References& references) const {
    return held_out_ ? references.held_out : references.training;
  }
  size_t reference_of(int64_t document) const { return 2 * rows_[document / sides_] + document % sides_; }
  double log_ratio(std::span<const double> results, int64_t document) const;
  void add_reward_metrics(std::span<const double> results, MetricTotals& metrics) const;

  const DriverContext& context_;
  const bool held_out_;
  const std::vector<int64_t> rows_;
  const int64_t sides_;
  const RandomKey noise_;
  std::vector<PreferenceFacts> facts_;  // By document.
};

}  // namespace troupe
