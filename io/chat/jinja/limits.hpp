// What a template may use up. A template comes with a downloaded model, so it is not trusted to end.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/error.hpp"

namespace troupe::jinja {

constexpr size_t max_template_bytes = 1 << 20;
constexpr int max_nesting = 100;            // Of blocks and brackets in the source, and of lists and dicts.
constexpr int max_expression_height = 250;  // A chain such as a + b + c is as high as it is long.
constexpr int max_evaluation_depth = 1000;  // Blocks and expressions under way, through all macro calls.
constexpr size_t max_text_bytes = 64 << 20;
constexpr size_t max_items = 1'000'000;
constexpr int64_t max_steps = 20'000'000;
constexpr size_t bytes_per_step = 32;

// The steps left to one rendering. Work on long texts and lists counts by their size.
class Budget {
 public:
  void spend(size_t steps) {
    left_ -= static_cast<int64_t>(steps);
    if (left_ < 0) throw InputError("rendering takes more than the limit of {} steps", max_steps);
  }

 private:
  int64_t left_ = max_steps;
};

// Counts one level of recursion for as long as it lives.
class Descent {
 public:
  Descent(int& depth, int limit, const char* what) : depth_(depth) {
    if (depth_ >= limit) throw InputError("{} are nested deeper than the limit of {}", what, limit);
    ++depth_;
  }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  int& depth_;
};

}  // namespace troupe::jinja
