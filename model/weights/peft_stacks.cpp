#include "model/weights/peft_stacks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "model/plan/parameters.hpp"
#include "model/weights/module_pattern.hpp"

namespace troupe {
namespace {

// The first key of rank_pattern or alpha_pattern that fits the end of the name.
std::optional<std::string> pattern_key(const ModelConfig& patterns, const std::string& name) {
  for (const auto& [key, value] : patterns.json().items()) {
    if (ModulePattern(fmt::format(R"((.*\.)?({}))", key)).matches(name)) return key;
  }
  return std::nullopt;
}

}  // namespace

double scale_of(double alpha, int64_t rank, bool stabilised) {
  return alpha / (stabilised ? std::sqrt(rank) : static_cast<double>(rank));
}

Json plain_number(double value) {
  return value == std::floor(value) && value < 1e15 ? Json(static_cast<int64_t>(value)) : Json(value);
}

void double_gate_up(PeftAdapter& peft, double alpha) {
  const char* key = R"(.*\.gate_up_proj)";
  peft.config = peft.config.with({{"rank_pattern", Json::object({{key, 2 * peft.adapter.rank}})},
                                  {"alpha_pattern", Json::object({{key, plain_number(alpha)}})}});
}

void size_stacks(PeftAdapter& peft) {
  const ModelConfig& config = peft.config;
  const ModelConfig ranks = config.section("rank_pattern");
  const ModelConfig alphas = config.section("alpha_pattern");
  for (const std::string& module : peft.adapter.adapted) {
    for (const std::string& name : {peft_name(module), peft_name(module) + ".weight"}) {
      if (!pattern_key(ranks, name) && !pattern_key(alphas, name)) continue;
      config.refuse(pattern_key(ranks, name) ? "rank_pattern" : "alpha_pattern",
                    fmt::format("it names {}, and troupe reads that option only for experts", name));
    }
  }
  for (auto& [name, stack] : peft.adapter.stacks) {
    const std::optional<std::string> rank_key = pattern_key(ranks, name);
    const std::optional<std::string> alpha_key = pattern_key(alphas, name);
    stack.rank = rank_key ? ranks.size(*rank_key) : peft.adapter.rank;
    stack.scale = scale_of(alpha_key ? alphas.number(*alpha_key) : config.number("lora_alpha", 8), stack.rank,
                           config.flag("use_rslora", false));
  }
}

void take_single_experts(PeftAdapter& peft, const std::set<std::string>& stacks) {
  if (stacks.empty()) return;
  for (const char* key : {"rank_pattern", "alpha_pattern"}) {
    if (!peft.config.section(key).json().empty())
      peft.config.refuse(key, "troupe reads that option only for stacked experts");
  }
  if (std::ranges::none_of(stacks, is_gate_up)) return;
  const double growth = peft.config.flag("use_rslora", false) ? std::numbers::sqrt2 : 2;
  double_gate_up(peft, growth * peft.config.number("lora_alpha", 8));
}

bool take_stacks(PeftAdapter& peft, const ModelModules& modules, const std::string& wrapper,
                 const std::set<std::string>& single) {
  const std::string experts = wrapper.ends_with(".base_layer") ? module_of(wrapper) : wrapper;
  const std::vector<std::string> targets = peft.config.texts("target_parameters");
  std::set<std::string> stacks;
  for (const std::string& stack : {experts + ".gate_up_proj", experts + ".down_proj"}) {
    if (!modules.stacks.contains(stack)) return false;
    if (single.contains(std::string(adapter_prefix) + stack) ||
        std::ranges::any_of(targets, [&](const std::string& target) { return is_named(stack, target); }))
      stacks.insert(stack);
  }
  if (std::ranges::none_of(stacks,
                           [&](const std::string& stack) { return wrapper_of(stack, stacks) == wrapper; }))
    peft.config.refuse(
        "target_parameters",
        fmt::format("the adapter also holds factors for {}, so list their tensor there", wrapper));
  for (const std::string& stack : stacks) peft.adapter.stacks[stack];
  return true;
}

}  // namespace troupe
