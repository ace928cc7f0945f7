// Jobs for 8-bit moments, which the fixtures' tensors are too small to have.
#pragma once

#include <nlohmann/json.hpp>

#include "tests/harness/thread_job.hpp"

namespace troupe::test {

// Its matrices have blocks of 16 and of 32, but for the keys and values, which keep plain moments and share a
// parameter with the queries. It has seven rows, so it suits mixed_layouts().
inline Flags blocked_job(const Scratch& scratch, const Json& changes = Json::object()) {
  Json config{{"hidden_size", 96},        {"intermediate_size", 176}, {"num_attention_heads", 6},
              {"num_key_value_heads", 2}, {"head_dim", 16},           {"vocab_size", 53},
              {"num_hidden_layers", 1},   {"initializer_range", 0.05}};
  config.update(changes);
  return random_job(scratch, config, {9, 4, 12, 7, 5, 10, 6}) | Flags{{"per_device_train_batch_size", "7"},
                                                                      {"learning_rate", "0.003"},
                                                                      {"adam_epsilon", "1e-5"},
                                                                      {"weight_decay", "0.1"},
                                                                      {"max_steps", "3"},
                                                                      {"save_dtype", "float32"}};
}

inline Flags eight_bit_moments() { return {{"optim", "adamw_8bit"}}; }
inline Flags pure_bf16() { return {{"bf16", "true"}, {"pure_bf16", "true"}}; }

// Weight decay alone changes the weights, by less than a bf16's step. So each rounding shows, and no bit
// depends on the gradient, which differs with the layout.
inline Flags decay_alone() {
  return {{"learning_rate", "1e-12"},
          {"adam_epsilon", "1e6"},
          {"weight_decay", "2e9"},
          {"decay_all_weights", "true"},
          {"lr_scheduler_type", "constant"}};
}

}  // namespace troupe::test
