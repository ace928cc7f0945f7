// The tokens that end a model's texts.
#pragma once

#include <filesystem>
#include <vector>

namespace troupe {

class Tokenizer;

// By the folder's two configs and by its tokenizer, which may be null.
std::vector<int32_t> stop_ids(const std::filesystem::path& folder, const Tokenizer* tokenizer);

}  // namespace troupe
