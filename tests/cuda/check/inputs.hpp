// Random Qwen2 models and rows, written without Python and fast enough for billions of weights.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace troupe::gpu_check {

struct Shape {
  const char* name;
  int64_t hidden;
  int64_t layers;
  int64_t heads;
  int64_t key_value_heads;
  int64_t intermediate;
  int64_t vocabulary;
};

int64_t parameter_count(const Shape& shape);

// In bf16, with a tied head.
void write_model(const Shape& shape, double deviation, const std::filesystem::path& folder);

// The lengths repeat.
void write_rows(const Shape& shape, int64_t count, const std::vector<int64_t>& lengths,
                const std::filesystem::path& file);

}  // namespace troupe::gpu_check
