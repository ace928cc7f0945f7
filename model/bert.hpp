// BERT and DistilBERT as sequence classifiers: post-norm encoders with learned positions.
#pragma once

#include "model/model_config.hpp"
#include "model/plan/graph.hpp"

namespace troupe {

Model make_bert(const ModelConfig& config);
Model make_distilbert(const ModelConfig& config);

}  // namespace troupe
