#include "model/weights/lora_targets.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "core/error.hpp"
#include "model/families/families.hpp"
#include "model/weights/module_pattern.hpp"
#include "model/weights/stored_names.hpp"

namespace troupe {
namespace {

std::string last_part_of(const std::string& name) { return name.substr(name.rfind('.') + 1); }

// "mlp.experts.up_proj" for "mlp.experts.3.up_proj".
std::string without_expert_number(const std::string& module) {
  return peft_name(module_of(module_of(module)) + "." + last_part_of(module));
}

// "mlp.gate.weight" for "model.layers.0.mlp.gate.weight".
std::string name_within_block(const std::string& name) {
  constexpr std::string_view layers = ".layers.";
  return name.substr(name.find('.', name.find(layers) + layers.size()) + 1);
}

bool is_pattern(const std::vector<std::string>& targets) {
  return targets.size() == 1 && targets[0].find_first_of("*+?|()[\\^$") != std::string::npos;
}

class TargetChooser {
 public:
  TargetChooser(Adapter& adapter, const ModelModules& modules) : adapter_(adapter), modules_(modules) {}

  // Returns target_modules as PEFT takes it.
  Json add_modules(const std::vector<std::string>& targets, bool skips_unknown) {
    if (targets == std::vector<std::string>{"all-linear"}) {
      add_matching(targets[0], [&](const std::string& name) {
        return modules_.linear.contains(name) ||
               (modules_.converts_targets &&
                (modules_.routers.contains(modules_.own_name(name)) || modules_.stack_parts.contains(name)));
      });
      return adapter_.adapted;
    }
    if (is_pattern(targets)) {
      const ModulePattern pattern(targets[0]);
      add_matching(targets[0], [&](const std::string& name) { return pattern.matches(name); });
      return targets[0];
    }
    std::vector<std::string> unknown;
    for (const std::string& target : targets) {
      if (!add_matching(target, [&](const std::string& name) { return is_named(name, target); }))
        unknown.push_back(target);
    }
    if (!skips_unknown && !unknown.empty() && adapts_any())
      throw InputError(
          "lora_target_modules has {}, but the model's linear layers are {}; fix or remove such names",
          fmt::join(unknown, ", "), linear_kinds());
    return targets;
  }

  // Returns whether the modules named any expert's gate and up. Throws unless each has the other.
  bool check_gate_and_up() const {
    bool found = false;
    for (const auto& [part, stack] : modules_.stack_parts) {
      if (!is_gate_up(stack) || !adapter_.stacks.contains(stack)) continue;
      found = true;
      if (parts_.contains(part)) continue;
      throw InputError(
          "lora_target_modules names half of {}, which PEFT adapts as one matrix; add {}, or give more of "
          "each name "
          "to leave the experts out",
          stack, last_part_of(part));
    }
    return found;
  }

  void add_parameter(const std::string& target) {
    bool found = false;
    for (const std::string& stack : modules_.stacks) {
      if (!is_named(stack, target)) continue;
      if (adapter_.saved.contains(module_of(stack)))
        throw InputError(
            "lora_target_parameters has {}, and lora_modules_to_save trains {} in full; leave one out",
            target, stack);
      adapter_.stacks[stack];
      found = true;
    }
    for (const std::string& router : modules_.routers) {
      if (!is_named(peft_name(router) + ".weight", target)) continue;
      add_module(router);
      found = true;
    }
    if (found) return;
    throw InputError(
        "lora_target_parameters has {}, but {}; name linear layers in lora_target_modules", target,
        modules_.stacks.empty() ? "the model has no experts" : "it takes only " + parameter_kinds());
  }

  bool adapts_any() const { return !adapter_.adapted.empty() || !adapter_.stacks.empty(); }

  std::string linear_kinds() const {
    std::set<std::string> kinds;
    for (const std::string& module : modules_.linear) kinds.insert(last_part_of(module));
    if (modules_.converts_targets) {
      for (const std::string& router : modules_.routers) kinds.insert(last_part_of(router));
      for (const auto& [part, stack] : modules_.stack_parts) kinds.insert(last_part_of(part));
    }
    return fmt::format("{}", fmt::join(kinds, ", "));
  }

 private:
  using Matches = std::function<bool(const std::string& name)>;

  // Returns whether the target names any module.
  bool add_matching(const std::string& target, const Matches& matches) {
    bool found = false;
    for (const std::string& module : modules_.all) {
      if (!matches(peft_name(module))) continue;
      if (modules_.single_experts.contains(module)) {
        if (!matches(without_expert_number(module))) refuse_routed(target, module);
        continue;
      }
      check_module(target, module);
      add_module(module);
      found = true;
    }
    for (const auto& [part, stack] : modules_.stack_parts) {
      if (!matches(part)) continue;
      if (modules_.converts_targets) {
        parts_.insert(part);
        adapter_.stacks[stack];
        found = true;
      } else if (!found) {
        refuse_routed(target, part);
      }
    }
    const auto stack = std::ranges::find_if(modules_.stacks, matches);
    if (!found && stack != modules_.stacks.end()) refuse_routed(target, *stack);
    return found;
  }

  void add_module(const std::string& module) {
    if (!adapter_.saved.contains(module)) adapter_.adapted.insert(module);
  }

  void check_module(const std::string& target, const std::string& module) const {
    if (modules_.is_token_head(module)) return;
    if (modules_.converts_targets ? modules_.takes_factors(module) : modules_.linear.contains(module)) return;
    if (modules_.routers.contains(module) || modules_.stacks.contains(module + ".down_proj"))
      refuse_routed(target, module);
    throw InputError(
        "lora_target_modules has {}, which names {}; troupe adapts only the blocks' linear layers ({}) and "
        "lm_head, so "
        "train this one in full with lora_modules_to_save",
        target, module, linear_kinds());
  }

  [[noreturn]] void refuse_routed(const std::string& target, const std::string& name) const {
    throw InputError(
        "lora_target_modules has {}, which names {}, and to PEFT that is no linear layer. Name only those "
        "({}) "
        "there, and give lora_target_parameters any of {}",
        target, name, linear_kinds(), parameter_kinds());
  }

  std::string parameter_kinds() const {
    std::set<std::string> kinds;
    for (const std::string& stack : modules_.stacks) kinds.insert(name_within_block(stack));
    for (const std::string& router : modules_.routers)
      kinds.insert(name_within_block(peft_name(router)) + ".weight");
    return fmt::format("{}", fmt::join(kinds, ", "));
  }

  Adapter& adapter_;
  const ModelModules& modules_;
  std::set<std::string> parts_;  // The stack_parts that were named.
};

}  // namespace

bool is_named(std::string_view module, std::string_view name) {
  return module == name || (module.ends_with(name) && module[module.size() - name.size() - 1] == '.');
}

bool is_within(const std::string& module, const std::string& name) {
  return ("." + module + ".").find("." + name + ".") != std::string::npos;
}

ModelModules::ModelModules(const ModelConfig& config)
    : has_tower(family_of(config).is_wrapper),
      converts_targets(config.text("model_type") == "mixtral" || config.text("model_type") == "qwen3_moe") {
  const Parameters parameters = parameters_of(make_model(config.with({{"tie_word_embeddings", false}})));
  for (const Parameter& parameter : parameters.all) {
    for (const Piece& piece : parameter.pieces) {
      const std::string module = module_of(piece.tensor.name);
      all.insert(module);
      if (peft_name(module) != module) renamed[peft_name(module)] = module;
      if (parameter.is_linear()) linear.insert(module);
      if (parameter.role == Parameter::Role::transposed_linear) transposed = true;
      if (is_embedding_or_head(parameter)) vocabulary.insert(module);
      if (parameter.role == Parameter::Role::table &&
          (is_named(module, "gate") || is_named(module, "router")))
        routers.insert(module);
      if (const std::optional<StackedPlace> place = stacked_place_of(piece.tensor.name)) {
        single_experts.insert(module);
        stacks.insert(stack_parts[without_expert_number(module)] = peft_name(place->tensor));
      } else if (parameter.is_experts()) {
        stacks.insert(piece.tensor.name);
      }
      // PEFT leaves BERT's pooler frozen, and ModernBERT's head.dense and head.norm.
      if (parameter.optional &&
          (is_score_layer(module) || module == "pre_classifier" || module == "classifier.dense"))
        head.push_back(module);
    }
  }
}

// Beside target_parameters, PEFT has default modules only for Gemma 4 with its towers.
std::vector<std::string> target_modules_of(const Settings& settings, const ModelConfig& model) {
  const bool has_default = settings.lora_target_parameters.empty() || model.text("model_type") == "gemma4";
  return has_default && settings.lora_target_modules.empty() ? family_of(model).lora_targets
                                                             : settings.lora_target_modules;
}

ChosenTargets choose_targets(Adapter& adapter, const ModelModules& modules,
                             const std::vector<std::string>& targets,
                             const std::vector<std::string>& parameters, bool skips_unknown) {
  TargetChooser chooser(adapter, modules);
  ChosenTargets chosen;
  chosen.modules = chooser.add_modules(targets, skips_unknown);
  chosen.joins_gate_and_up = chooser.check_gate_and_up();
  if (!targets.empty() && !chooser.adapts_any()) {
    throw InputError("lora_target_modules {} leaves no layer to adapt; use all-linear, or some of {}",
                     fmt::join(targets, ", "), chooser.linear_kinds());
  }
  for (const std::string& parameter : parameters) chooser.add_parameter(parameter);
  if (!chooser.adapts_any())
    throw InputError(
        "lora_target_parameters {} leaves nothing to adapt beside lora_modules_to_save; leave one out",
        fmt::join(parameters, ", "));
  return chosen;
}

}  // namespace troupe
