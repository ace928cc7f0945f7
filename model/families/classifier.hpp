// What config.json says of a head that scores whole rows, and the head that every decoder has for that.
// Whatever reads a config throws InputError.
#pragma once

#include "model/layers/head.hpp"
#include "model/model_config.hpp"

namespace troupe {

struct Classifier {
  int64_t outputs = 0;
  ProblemType problem = ProblemType::single_label;
  std::optional<int64_t> padding_id;
};

// Without a problem_type, one label means regression, as in transformers.
Classifier read_classifier(const ModelConfig& language);

// Takes split_tokens, after the final norm. The module `score` reads each row's last token that is no
// padding.
Head score_last_token(Graph& graph, Value hidden, const Classifier& classifier);

// A classifier's, by id.
std::vector<std::string> read_labels(const ModelConfig& config);
ModelConfig with_labels(const ModelConfig& config, const std::vector<std::string>& labels);

std::optional<ProblemType> read_problem_type(const ModelConfig& config);

// The keys that a head's weights do not show: id2label, problem_type, and a decoder's pad_token_id. An
// adapter keeps them beside its weights. Both functions take a whole config.
Json head_settings(const ModelConfig& config);
// The model as a classifier with a trained head of so many outputs. `settings` may lack any of its keys.
ModelConfig with_trained_head(const ModelConfig& config, int64_t outputs, const ModelConfig& settings);

}  // namespace troupe
