// What a LoRA adapter does to a model's plan. Names are those of whole Hugging Face modules.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace troupe {

// PEFT puts this before the name of each tensor that it saves, and so does the plan.
constexpr std::string_view adapter_prefix = "base_model.model.";

inline std::string_view plain_name(std::string_view tensor) {
  return tensor.substr(tensor.starts_with(adapter_prefix) ? adapter_prefix.size() : 0);
}

// Mixtral's files have a name of their own for the module that transformers 5, and so PEFT, calls mlp.
inline std::string peft_name(std::string name) {
  constexpr std::string_view mixtral = ".block_sparse_moe.";
  const size_t start = name.find(mixtral);
  if (start != std::string::npos) name.replace(start, mixtral.size(), ".mlp.");
  return name;
}

// A stack is a tensor with a matrix of every expert: a block's experts.gate_up_proj or experts.down_proj.
inline bool is_gate_up(std::string_view stack) { return stack.ends_with(".gate_up_proj"); }

// The module under which PEFT keeps a stack's factors. It wraps the experts once for each adapted stack, and
// gate_up_proj's wrapper is the inner one.
template <class Stacks>
std::string wrapper_of(const std::string& stack, const Stacks& adapted) {
  const std::string experts = stack.substr(0, stack.rfind('.'));
  return is_gate_up(stack) && adapted.contains(experts + ".down_proj") ? experts + ".base_layer" : experts;
}

struct Adapter {
  // Each expert gains scale · B(A(x)), without dropout. A is [experts · rank, inputs], an expert after the
  // other. B is [outputs, rank · experts], and its column j · experts + e is expert e's column j.
  struct Stack {
    int64_t rank = 0;
    double scale = 1;
  };

  int64_t rank = 0;
  double scale = 1;
  double dropout = 0;
  std::set<std::string> adapted;        // Linear layers and routers, which gain scale · B(A(dropout(x))).
  std::set<std::string> saved;          // These are trained in full. All other modules are frozen.
  std::map<std::string, Stack> stacks;  // The adapted ones, by peft_name.
};

}  // namespace troupe
