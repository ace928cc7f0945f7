// Random models and rows, written without Python and fast enough for billions of weights.
#pragma once

#include <filesystem>
#include <vector>

#include "io/json_file.hpp"

namespace troupe::gpu_check {

struct Shape {
  const char* name;
  int64_t hidden;
  int64_t layers;
  int64_t heads;
  int64_t key_value_heads;
  int64_t intermediate;
  int64_t vocabulary;
  const char* family = "qwen2";
  const char* more = "{}";      // The family's own settings, as JSON.
  int64_t active_features = 0;  // Of a token's experts, or a DeltaNet's activations, counted as an MLP's.
};

// With each family's own defaults for dropout, a tied head if it has one, and a window of 48 for Mistral.
Json config_of(const Shape& shape);

int64_t parameter_count(const Shape& shape);

// In bf16.
void write_model(const Json& config, double deviation, const std::filesystem::path& folder);

// The lengths repeat. For a classifier, rows are labelled.
void write_rows(const Json& config, int64_t count, const std::vector<int64_t>& lengths,
                const std::filesystem::path& file);

}  // namespace troupe::gpu_check
