#include "api/cli/scoring.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "config/objectives.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {

Json scores_json(const JobResult& result) {
  Json json{{"eval_loss", result.eval_loss ? Json(*result.eval_loss) : Json()}};
  for (const MetricField& metric : metric_fields) {
    if (const std::optional<double> value = result.metrics.*metric.field) json[metric.key] = *value;
  }
  for (const auto& [key, value] : others_by_key(result.metrics)) json[key] = value;
  if (result.metrics.f1) json["f1_class"] = result.f1_class() ? Json(*result.f1_class()) : Json();
  for (size_t id = 0; id < result.class_scores.size(); ++id) {
    const auto& [rows, precision, recall, f1] = result.class_scores[id];
    json["classes"].push_back({{"label", result.class_names[id]},
                               {"rows", rows},
                               {"precision", precision},
                               {"recall", recall},
                               {"f1", f1}});
  }
  return json;
}

std::string metrics_text(const Metrics& metrics) {
  std::string text;
  for (const MetricField& metric : metric_fields) {
    if (const std::optional<double> value = metrics.*metric.field)
      text += fmt::format("  {} {:.4f}", metric.key, *value);
  }
  return text + main_metrics_text(others_by_key(metrics), "eval_");
}

std::string main_metrics_text(const NamedMetrics& metrics, std::string_view prefix) {
  struct Shown {
    const char* name;
    const char* label;
    int decimals;
  };
  std::string text;
  for (const Shown& shown : {Shown{"rewards/accuracies", "accuracy", 3},
                             {"accuracy", "accuracy", 3},
                             {"rewards/margins", "margin", 4},
                             {"margin", "margin", 4},
                             {"reward", "reward", 4},
                             {"kl", "kl", 4},
                             {"completions/mean_length", "length", 1}}) {
    if (const auto found = metrics.find(std::string(prefix) + shown.name); found != metrics.end())
      text += fmt::format("  {}{} {:.{}f}", prefix, shown.label, found->second, shown.decimals);
  }
  return text;
}

std::string class_table(const JobResult& result) {
  if (!result.metrics.f1) return "";
  constexpr size_t most_shown = 50;
  const std::vector<ClassScores>& classes = result.class_scores;
  std::string text = classes.empty() ? "" : "   rows  precision  recall      F1  class\n";
  for (size_t id = 0; id < std::min(classes.size(), most_shown); ++id) {
    text += fmt::format("{:7}{:11.4f}{:8.4f}{:8.4f}  {}\n", classes[id].rows, classes[id].precision,
                        classes[id].recall, classes[id].f1, tokenizer::excerpt(result.class_names[id]));
  }
  if (classes.size() > most_shown) text += fmt::format("--json has all {} classes.\n", classes.size());
  return text + (result.f1_class() ? fmt::format("eval_f1 is that of the class '{}'.",
                                                 tokenizer::excerpt(result.class_names[1]))
                                   : "eval_f1 is the mean over the classes that occur.");
}

}  // namespace troupe
