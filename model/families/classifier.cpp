#include "model/families/classifier.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "model/families/families.hpp"

namespace troupe {

Classifier read_classifier(const ModelConfig& language) {
  const int64_t outputs = std::ssize(read_labels(language));
  const ProblemType problem = read_problem_type(language).value_or(outputs == 1 ? ProblemType::regression
                                                                                : ProblemType::single_label);
  if (problem == ProblemType::single_label && outputs == 1)
    language.refuse("problem_type", "that needs two labels or more, and the model has one; use regression");
  const std::vector<int64_t> padding = language.integers("pad_token_id");
  if (padding.size() > 1) language.refuse("pad_token_id", "it must be one id");
  return {outputs, problem, padding.empty() ? std::nullopt : std::optional(padding[0])};
}

Head score_last_token(Graph& graph, Value hidden, const Classifier& classifier) {
  const Value last = last_tokens(graph, hidden, classifier.padding_id);
  return class_scores(graph, head_linear(graph, last, "score", classifier.outputs, {}), classifier.problem);
}

std::vector<std::string> read_labels(const ModelConfig& config) {
  const ModelConfig names = config.section("id2label");
  std::vector<std::string> labels(names.json().empty() ? config.size("num_labels", 2) : names.json().size());
  for (size_t id = 0; id < labels.size(); ++id) {
    const std::string key = std::to_string(id);
    if (names.json().empty()) {
      labels[id] = "LABEL_" + key;
    } else {
      labels[id] =
          names.has(key) && names.json().at(key).is_number() ? names.json().at(key).dump() : names.text(key);
    }
  }
  return labels;
}

ModelConfig with_labels(const ModelConfig& config, const std::vector<std::string>& labels) {
  Json changes{{"id2label", Json::object()}, {"label2id", Json::object()}};
  for (size_t id = 0; id < labels.size(); ++id) {
    changes["id2label"][std::to_string(id)] = labels[id];
    changes["label2id"][labels[id]] = id;
  }
  if (config.has("num_labels")) changes["num_labels"] = labels.size();
  return config.with(changes);
}

std::optional<ProblemType> read_problem_type(const ModelConfig& config) {
  if (!config.has("problem_type")) return std::nullopt;
  const std::optional<ProblemType> problem = problem_type_named(config.text("problem_type"));
  if (!problem)
    config.refuse("problem_type", fmt::format("troupe supports {}", fmt::join(problem_type_names, ", ")));
  return problem;
}

Json head_settings(const ModelConfig& config) {
  const RowNeeds needs = row_needs_of(config);
  Json settings{{"id2label", config.section("id2label").json()}, {"problem_type", name_of(needs.problem)}};
  if (needs.rows.scores_last_token && needs.rows.padding_id)
    settings["pad_token_id"] = *needs.rows.padding_id;
  return settings;
}

ModelConfig with_trained_head(const ModelConfig& config, int64_t outputs, const ModelConfig& settings) {
  Json changes{{"architectures", Json::array({family_of(config).classifier})}};
  std::vector<std::string> labels = read_labels(settings);
  if (std::ssize(labels) != outputs) {
    labels = read_labels({{{"num_labels", outputs}}, settings.source()});
    if (config.has("problem_type")) changes["problem_type"] = nullptr;
  } else if (const std::optional<ProblemType> problem = read_problem_type(settings)) {
    changes["problem_type"] = name_of(*problem);
  }
  ModelConfig changed = with_labels(config, labels).with(changes);
  if (!settings.has("pad_token_id")) return changed;
  return with_language(changed, {{"pad_token_id", settings.json().at("pad_token_id")}});
}

}  // namespace troupe
