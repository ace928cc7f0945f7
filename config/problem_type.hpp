// What a model with a score head learns of each row, and the metrics by which it is judged.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace troupe {

enum class ProblemType { single_label, multi_label, regression };

// As config.json spells them.
inline constexpr auto problem_type_names = std::to_array<std::string_view>(
    {"single_label_classification", "multi_label_classification", "regression"});

inline std::string_view name_of(ProblemType problem) {
  return problem_type_names.at(static_cast<size_t>(problem));
}

inline std::optional<ProblemType> problem_type_named(std::string_view name) {
  const auto* const found = std::ranges::find(problem_type_names, name);
  if (found == problem_type_names.end()) return std::nullopt;
  return static_cast<ProblemType>(found - problem_type_names.begin());
}

// What an objective logs beside the loss, by TRL's names.
using NamedMetrics = std::map<std::string, double>;

// An evaluation's figures beside its loss. model/scores.hpp defines a classifier's.
struct Metrics {
  std::optional<double> accuracy;
  std::optional<double> f1;
  std::optional<double> f1_micro;
  std::optional<double> mse;
  std::optional<double> mae;
  std::optional<double> pearson;
  std::optional<double> preference_accuracy;
  std::optional<double> preference_margin;
  std::optional<double> reward;
  NamedMetrics others;  // Those by which no model can be chosen.

  bool operator==(const Metrics&) const = default;
};

struct MetricField {
  const char* key;  // In logs and replies.
  const char* title;
  std::optional<double> Metrics::*field;
  bool greater_is_better;

  // As metric_for_best_model has it.
  std::string_view name() const { return std::string_view(key).substr(std::string_view("eval_").size()); }
};

inline constexpr auto metric_fields = std::to_array<MetricField>({
    {"eval_accuracy", "accuracy", &Metrics::accuracy, true},
    {"eval_f1", "F1", &Metrics::f1, true},
    {"eval_f1_micro", "micro F1", &Metrics::f1_micro, true},
    {"eval_mse", "mean squared error", &Metrics::mse, false},
    {"eval_mae", "mean absolute error", &Metrics::mae, false},
    {"eval_pearson", "Pearson correlation", &Metrics::pearson, true},
    {"eval_rewards/accuracies", "preference accuracy", &Metrics::preference_accuracy, true},
    {"eval_rewards/margins", "preference margin", &Metrics::preference_margin, true},
    {"eval_reward", "reward", &Metrics::reward, true},
});

// Takes a name or a key. Null for the loss.
inline const MetricField* find_metric(std::string_view name) {
  for (const MetricField& metric : metric_fields) {
    if (name == metric.name() || name == metric.key) return &metric;
  }
  return nullptr;
}

inline Metrics metrics_from(const NamedMetrics& named) {
  Metrics metrics;
  for (const auto& [name, value] : named) {
    if (const MetricField* metric = find_metric(name)) {
      metrics.*metric->field = value;
    } else {
      metrics.others[name] = value;
    }
  }
  return metrics;
}

inline bool greater_is_better_for(std::string_view name) {
  const MetricField* metric = find_metric(name);
  return metric != nullptr && metric->greater_is_better;
}

}  // namespace troupe
