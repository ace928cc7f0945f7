// Finds a folder's tokenizer, in the form of tokenizer.json.
#pragma once

#include <filesystem>

#include "io/tokenizer/component.hpp"
#include "io/tokenizer/tokenizer_config.hpp"

namespace troupe::tokenizer {

// The file, with the steps of RoBERTa's or XLM-RoBERTa's class if it is theirs, or else what transformers
// builds from BERT's vocab.txt. Throws InputError for any other form, with the way to convert it.
Component read_description(const std::filesystem::path& folder, const TokenizerConfig& config);

}  // namespace troupe::tokenizer
