// Where a model's files may keep a tensor that a family names, and what they may hold besides.
#pragma once

#include <optional>

#include "model/plan/parameters.hpp"

namespace troupe {

// The tensor's own name comes first.
std::vector<std::string> spellings_of(const std::string& tensor);

// One expert's matrix within a tensor of shape [experts, parts · rows, columns].
struct StackedPlace {
  std::string tensor;
  int64_t expert = 0;
  int64_t part = 0;
  int64_t parts = 1;
};

// Empty unless the name is that of one expert's matrix.
std::optional<StackedPlace> stacked_place_of(const std::string& tensor);

// What the config determines, and the heads that BERT and DistilBERT were pre-trained with. No fingerprint
// covers these, so adding a name would change fingerprints that users have stored.
bool is_expected_surplus(const std::string& tensor);

// A language model's head, and RoBERTa's pooler.
bool is_surplus_in_classifier(const std::string& tensor);

// Whether it is the token embedding or the head. Gemma 4's second table by id is neither.
bool is_embedding_or_head(const Parameter& parameter);

// Whether the module gives a classifier's scores, and so has a row for each class.
bool is_score_layer(std::string_view module);

}  // namespace troupe
