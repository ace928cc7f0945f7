#include "model/weights/peft.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "core/error.hpp"
#include "io/weights/shard_index.hpp"
#include "io/weights/tensor_names.hpp"
#include "model/families/classifier.hpp"
#include "model/families/families.hpp"
#include "model/weights/lora_targets.hpp"
#include "model/weights/peft_stacks.hpp"
#include "model/weights/single_expert_factors.hpp"
#include "model/weights/stored_names.hpp"
#include "model/weights/unchanged_tensors.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;

// Every other option must be off. Which modules are adapted is read from the tensors, however it was said.
void refuse_variants(const ModelConfig& config) {
  const Names understood{"alpha_pattern",
                         "auto_mapping",
                         "base_model_name_or_path",
                         "bias",
                         "ensure_weight_tying",
                         "eva_config",
                         "exclude_modules",
                         "fan_in_fan_out",
                         "inference_mode",
                         "init_lora_weights",
                         "layers_pattern",
                         "layers_to_transform",
                         "lora_alpha",
                         "lora_dropout",
                         "megatron_core",
                         "modules_to_save",
                         "peft_type",
                         "peft_version",
                         "qalora_group_size",
                         "r",
                         "rank_pattern",
                         "revision",
                         "runtime_config",
                         "target_modules",
                         "target_parameters",
                         "task_type",
                         "use_rslora"};
  config.require("peft_type", R"("LORA")");
  config.require("bias", R"("none")");
  for (const auto& [key, value] : config.json().items()) {
    if (std::ranges::count(understood, key) == 0 && value != false && !value.empty())
      config.refuse(key, "troupe trains plain LoRA, without this option");
  }
  const Json start = config.json().value("init_lora_weights", Json(true));
  if (start.is_string() && start != "gaussian" && start != "orthogonal" && start != "eva")
    config.refuse("init_lora_weights",
                  "that changes the model's own weights; convert the adapter to plain LoRA in PEFT");
}

void check_adapter_folder(const fs::path& folder) {
  if (fs::exists(folder / adapter_config_name) && fs::exists(folder / adapter_weights_name)) return;
  if (fs::exists(folder / "adapter_model.bin")) {
    throw InputError(
        "{0} has only pickled weights (adapter_model.bin), and troupe reads safetensors. Convert them:\n"
        "  python -c \"import torch, safetensors.torch as s; s.save_file(torch.load('{0}/adapter_model.bin', "
        "map_location='cpu'), '{0}/{1}')\"",
        folder.string(), adapter_weights_name);
  }
  throw InputError("{} is no PEFT adapter, which has {} and {}", folder.string(), adapter_config_name,
                   adapter_weights_name);
}

// The end of a name may fit a vision tower's module too, which PEFT would then adapt or expect in the file.
// Beside experts, PEFT also rewrites short names and patterns.
void name_modules_fully(PeftAdapter& peft, const ModelModules& modules) {
  Names linear;
  Names parameters;
  for (const std::string& module : peft.adapter.adapted) {
    modules.routers.contains(module) ? parameters.push_back(peft_name(module) + ".weight")
                                     : linear.push_back(module);
  }
  for (const auto& [name, stack] : peft.adapter.stacks) parameters.push_back(name);
  peft.config = peft.config.with({{"target_modules", linear}, {"modules_to_save", nullptr}});
  if (!parameters.empty() || peft.config.has("target_parameters"))
    peft.config = peft.config.with({{"target_parameters", parameters.empty() ? Json() : Json(parameters)}});
  peft.save_also({peft.adapter.saved.begin(), peft.adapter.saved.end()});
}

bool needs_full_names(const PeftAdapter& peft, const ModelModules& modules) {
  const Json targets = peft.config.json().value("target_modules", Json());
  return modules.has_tower || (modules.converts_targets && targets.is_string()) ||
         !peft.adapter.stacks.empty() || !peft.config.texts("target_parameters").empty() ||
         std::ranges::any_of(modules.routers, [&](const std::string& router) {
           return peft.adapter.adapted.contains(router);
         });
}

// PEFT may have adapted layers that troupe leaves unchanged. Without images their B has stayed zero.
void check_without_effect(const TensorFiles& files, const std::string& tensor) {
  const auto is_zero = [&](const Box& block) {
    std::vector<float> values(block.size());
    files.read(tensor, block, View::vector(values.data(), DType::f32, block.size()));
    return std::ranges::all_of(values, [](float value) { return value == 0; });
  };
  if (tensor.ends_with(".lora_A.weight") ||
      (tensor.ends_with(".lora_B.weight") && std::ranges::all_of(row_blocks(files.info(tensor)), is_zero)))
    return;
  throw InputError(
      "the adapter in {} has trained {}, and troupe changes only the language model; merge the adapter with "
      "PEFT, and "
      "name the result as the model",
      files.folder().string(), tensor);
}

}  // namespace

void PeftAdapter::save_also(const std::vector<std::string>& modules) {
  Names listed = config.texts("modules_to_save");
  for (const std::string& module : modules) {
    if (adapter.stacks.contains(module + ".gate_up_proj") || adapter.stacks.contains(module + ".down_proj"))
      throw InputError("lora_modules_to_save has {}, which the adapter adapts; leave it out, or merge first",
                       module);
    adapter.adapted.erase(module);
    adapter.saved.insert(module);
    // PEFT always saves RoBERTa's classifier as one module.
    if (std::ranges::none_of(listed,
                             [&](const std::string& name) { return is_within(peft_name(module), name); }))
      listed.push_back(module.starts_with("classifier.") ? "classifier" : peft_name(module));
  }
  if (!listed.empty()) config = config.with({{"modules_to_save", listed}});
}

void PeftAdapter::check_base(const std::string& fingerprint, const std::string& model) const {
  if (base_fingerprint.empty() || base_fingerprint == fingerprint) return;
  throw InputError(
      "the adapter was trained on other weights than those of {}: on {}{}, as it was then. Name that model, "
      "or "
      "pass --allow_other_base",
      model, config.text("base_model_name_or_path", "a model without a name"),
      config.has("revision") ? " at revision " + config.text("revision") : "");
}

void PeftAdapter::check_dropout() const {
  if (adapter.dropout == 0 || config.texts("target_parameters").empty()) return;
  throw InputError(
      "lora_dropout is {}, but the adapter has factors for {}, and PEFT loads an adapter on experts or "
      "routers only without dropout; pass --lora_dropout 0",
      adapter.dropout, config.texts("target_parameters")[0]);
}

std::optional<std::string> base_revision(const fs::path& folder, const std::string& model) {
  check_adapter_folder(folder);
  const ModelConfig config = ModelConfig::read(folder / adapter_config_name);
  if (!config.has("revision") || config.text("base_model_name_or_path", "") != model) return std::nullopt;
  return config.text("revision");
}

PeftAdapter new_adapter(const Settings& settings, const ModelConfig& model, bool skips_unknown_targets) {
  const ModelModules modules(model);
  PeftAdapter peft{{settings.lora_r, scale_of(settings.lora_alpha, settings.lora_r, settings.use_rslora),
                    settings.lora_dropout},
                   {{{"peft_type", "LORA"},
                     {"task_type", modules.head.empty() ? "CAUSAL_LM" : "SEQ_CLS"},
                     {"base_model_name_or_path", settings.model_name_or_path},
                     {"r", settings.lora_r},
                     {"lora_alpha", plain_number(settings.lora_alpha)},
                     {"lora_dropout", settings.lora_dropout},
                     {"use_rslora", settings.use_rslora},
                     {"bias", "none"},
                     {"fan_in_fan_out", modules.transposed},
                     {"inference_mode", true},
                     {"modules_to_save",
                      settings.lora_modules_to_save.empty() ? Json() : Json(settings.lora_modules_to_save)}},
                    adapter_config_name}};
  peft.save_also(modules.head);
  for (const std::string& name : settings.lora_modules_to_save) {
    Names named;
    std::ranges::copy_if(modules.all, std::back_inserter(named), [&](const std::string& module) {
      return is_within(module, name) || is_within(peft_name(module), name);
    });
    if (named.empty()) {
      throw InputError("lora_modules_to_save has {}, but the model has no such module; it has, for one, {}",
                       name, fmt::join(modules.vocabulary, " and "));
    }
    for (const std::string& module : named) {
      if (!modules.single_experts.contains(module)) continue;
      throw InputError(
          "lora_modules_to_save has {}, which names {}; an adapter cannot hold this model's experts, so "
          "leave them out, "
          "or train without use_peft",
          name, module);
    }
    peft.save_also(named);
  }
  const ChosenTargets chosen = choose_targets(peft.adapter, modules, target_modules_of(settings, model),
                                              settings.lora_target_parameters, skips_unknown_targets);
  peft.config = peft.config.with({{"target_modules", chosen.modules}});
  if (chosen.joins_gate_and_up) double_gate_up(peft, 2 * settings.lora_alpha);
  size_stacks(peft);
  if (needs_full_names(peft, modules)) name_modules_fully(peft, modules);
  return peft;
}

PeftAdapter read_adapter(const fs::path& folder, const ModelConfig& model, bool cut_short) {
  check_adapter_folder(folder);
  const ModelConfig config = ModelConfig::read(folder / adapter_config_name);
  refuse_variants(config);
  const ModelModules modules(model);
  config.require("task_type", modules.head.empty() ? R"("CAUSAL_LM")" : R"("SEQ_CLS")");
  const int64_t rank = config.size("r", 8);
  PeftAdapter peft{{rank, scale_of(config.number("lora_alpha", 8), rank, config.flag("use_rslora", false)),
                    config.chance("lora_dropout", 0)},
                   config};
  Names listed = config.texts("modules_to_save");
  for (std::string& name : listed) name = module_of(current_name(name.append(".")));
  const UnchangedNames unchanged(model);
  const TensorFiles files(folder);
  peft.base_fingerprint = files.metadata(base_fingerprint_key);
  const std::set<std::string> single = stacks_of_single_experts(files);
  take_single_experts(peft, single);
  for (const std::string& tensor : DecodedTensors(files, std::make_unique<SingleExpertFactors>()).names()) {
    if (tensor == base_head_copy) continue;
    const bool is_factor = tensor.ends_with(".lora_A.weight") || tensor.ends_with(".lora_B.weight");
    const std::string own = current_name(plain_name(tensor));
    if (tensor.starts_with(adapter_prefix) && unchanged.contains(own)) {
      check_without_effect(files, tensor);
      continue;
    }
    const std::string holder = module_of(own);
    const std::string module = modules.own_name(is_factor ? module_of(holder) : holder);
    if (tensor.starts_with(adapter_prefix) && is_factor &&
        take_stacks(peft, modules, module_of(holder), single))
      continue;
    if (!tensor.starts_with(adapter_prefix) ||
        !(is_factor ? modules.takes_factors(module) : modules.all.contains(module))) {
      if (cut_short) continue;
      throw InputError(
          "the adapter in {} has {}, for which {} has no place; name the model that it was trained on. "
          "troupe adapts only the blocks' linear layers, routers, experts and lm_head",
          folder.string(), tensor, model.source());
    }
    if (modules.single_experts.contains(module))
      config.refuse("modules_to_save",
                    fmt::format("the adapter holds all of {}, and transformers 5 has no such module; "
                                "merge the adapter with transformers 4",
                                module));
    const auto lists = [&](const std::string& name) {
      return is_within(module, name) || is_within(holder, name);
    };
    if (!is_factor && std::ranges::none_of(listed, lists) && std::ranges::none_of(modules.head, lists))
      config.refuse("modules_to_save",
                    fmt::format("the adapter also holds {}, so list that module there", tensor));
    if (modules.vocabulary.contains(module)) config.require("ensure_weight_tying", "false");
    (is_factor ? peft.adapter.adapted : peft.adapter.saved).insert(module);
  }
  if (peft.adapter.adapted.empty() && peft.adapter.stacks.empty())
    throw InputError("the adapter in {} holds no LoRA weights; save it again", folder.string());
  peft.save_also(modules.head);
  size_stacks(peft);
  if (needs_full_names(peft, modules)) name_modules_fully(peft, modules);
  return peft;
}

ModelConfig config_under_adapter(const ModelConfig& model, const fs::path& folder) {
  check_adapter_folder(folder);
  const TensorFiles files(folder);
  const auto rows_of = [&](const std::string& module) -> std::optional<int64_t> {
    const std::string name = fmt::format("{}{}.weight", adapter_prefix, module);
    if (!files.contains(name) || files.info(name).shape.size() != 2) return std::nullopt;
    return files.info(name).shape[0];
  };
  ModelConfig config = model;
  const ModelModules modules(model);
  for (const std::string& module : modules.vocabulary) {
    const std::optional<int64_t> rows = rows_of(module);
    if (rows && *rows != vocabulary_size_of(config)) config = with_vocabulary_size(config, *rows);
  }
  for (const std::string& tensor : files.names()) {
    const std::string module = module_of(std::string(plain_name(tensor)));
    const std::optional<int64_t> classes = is_score_layer(module) ? rows_of(module) : std::nullopt;
    if (!classes) continue;
    const fs::path labels = folder / adapter_labels_name;
    return with_trained_head(config, *classes, fs::exists(labels) ? ModelConfig::read(labels) : model);
  }
  return config;
}

std::string encode_adapter(const std::optional<Adapter>& adapter) {
  if (!adapter) return "";
  Json fields =
      Json::array({adapter->rank, adapter->scale, adapter->dropout, adapter->adapted, adapter->saved});
  for (const auto& [name, stack] : adapter->stacks)
    fields.push_back(Json::array({name, stack.rank, stack.scale}));
  return fields.dump();
}

std::optional<Adapter> decode_adapter(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const Json fields = Json::parse(text);
  Adapter adapter{fields.at(0), fields.at(1), fields.at(2), fields.at(3), fields.at(4)};
  for (size_t i = 5; i < fields.size(); ++i)
    adapter.stacks[fields[i].at(0).get<std::string>()] = {fields[i].at(1), fields[i].at(2)};
  return adapter;
}

}  // namespace troupe
