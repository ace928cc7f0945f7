// Which of a model's modules and stacks of experts the LoRA settings name, by PEFT's rules.
#pragma once

#include <nlohmann/json.hpp>

#include "config/settings.hpp"
#include "model/model_config.hpp"
#include "model/plan/adapter.hpp"

namespace troupe {

// Whether `name` is the module's name, or its last few parts.
bool is_named(std::string_view module, std::string_view name);

// Saving a module saves all that is inside it.
bool is_within(const std::string& module, const std::string& name);

// The modules of a model that hold weights. A tied head counts.
struct ModelModules {
  explicit ModelModules(const ModelConfig& config);

  bool is_token_head(const std::string& module) const {
    return module == "lm_head" && vocabulary.contains(module);
  }
  bool takes_factors(const std::string& module) const {
    return linear.contains(module) || routers.contains(module) || is_token_head(module);
  }
  // The inverse of peft_name. Any other name stays as it is.
  std::string own_name(const std::string& module) const {
    return renamed.contains(module) ? renamed.at(module) : module;
  }

  std::set<std::string> all;
  std::set<std::string> linear;
  std::set<std::string> vocabulary;
  std::set<std::string> routers;         // Those that are no linear layers.
  std::set<std::string> single_experts;  // Matrices that transformers 5 stacks as it loads them.
  std::set<std::string> stacks;          // By peft_name.
  // The stack for each name of single experts without their number, such as mlp.experts.up_proj.
  std::map<std::string, std::string> stack_parts;
  std::map<std::string, std::string> renamed;
  std::vector<std::string> head;
  bool transposed = false;  // Its linear layers' weights are [inputs, outputs].
  bool has_tower = false;
  // Its experts and routers were linear layers in transformers 4, and PEFT still takes their names as
  // targets.
  bool converts_targets = false;
};

// lora_target_modules, or its default for this model.
std::vector<std::string> target_modules_of(const Settings& settings, const ModelConfig& model);

struct ChosenTargets {
  Json modules;                    // target_modules as PEFT takes it.
  bool joins_gate_and_up = false;  // The experts' gate and up were named as two modules.
};

// Adds what the targets name to the adapter, except the modules that it saves, and leaves the stacks' ranks
// and scales unset. Throws InputError for a target that troupe cannot adapt, or that names nothing.
ChosenTargets choose_targets(Adapter& adapter, const ModelModules& modules,
                             const std::vector<std::string>& targets,
                             const std::vector<std::string>& parameters, bool skips_unknown);

}  // namespace troupe
