// The tiny models that transformers' results are recorded for, by kind.
#pragma once

#include <array>

namespace troupe::test {

// These run in every combination of data ranks, tensor ranks and ZeRO stage.
inline constexpr std::array first_families{"llama",   "llama_bias", "qwen2", "qwen3",     "qwen3_window",
                                           "mistral", "gpt2",       "bert",  "distilbert"};

inline constexpr std::array dense_decoders{"gemma2", "gemma3", "gemma4",  "phi3",   "granite",
                                           "olmo2",  "olmo3",  "smollm3", "qwen3_5"};
inline constexpr std::array mixtures{"mixtral", "qwen3_moe", "gpt_oss", "qwen3_5_moe", "gemma4_moe"};
inline constexpr std::array later_classifiers{"roberta", "modernbert", "llama_score"};

}  // namespace troupe::test
