// What a LoRA adapter does to a model's plan. Names are those of whole Hugging Face modules.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

namespace troupe {

// PEFT puts this before the name of each tensor that it saves, and so does the plan.
constexpr std::string_view adapter_prefix = "base_model.model.";

inline std::string_view plain_name(std::string_view tensor) {
  return tensor.substr(tensor.starts_with(adapter_prefix) ? adapter_prefix.size() : 0);
}

struct Adapter {
  int64_t rank = 0;
  double scale = 1;
  double dropout = 0;
  std::set<std::string> adapted;  // Linear layers, which gain scale · B(A(dropout(x))).
  std::set<std::string> saved;    // These are trained in full. All other modules are frozen.
};

}  // namespace troupe
