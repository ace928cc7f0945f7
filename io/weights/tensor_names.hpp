// The two names of a tensor of a language model that lies beside a vision tower. transformers 5 calls it
// model.language_model.* or lm_head.*. Gemma 3's files, and its adapters from transformers 4, have the older
// language_model.model.* and language_model.lm_head.*.
#pragma once

#include <string>
#include <string_view>

namespace troupe {

// Both keep the prefix of an adapter's tensor, and leave any other name as it is.
std::string current_name(std::string_view tensor);
std::string older_name(std::string_view tensor);

}  // namespace troupe
