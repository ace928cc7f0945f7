// BERT and DistilBERT as sequence classifiers: post-norm encoders with learned positions.
#pragma once

#include "model/layers/head.hpp"
#include "model/model_config.hpp"

namespace troupe {

Body make_bert(const ModelConfig& config);
Body make_distilbert(const ModelConfig& config);

}  // namespace troupe
