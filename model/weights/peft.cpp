#include "model/weights/peft.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "core/error.hpp"
#include "io/weights/shard_index.hpp"
#include "io/weights/tensor_names.hpp"
#include "model/families/classifier.hpp"
#include "model/families/families.hpp"
#include "model/weights/module_pattern.hpp"
#include "model/weights/stored_names.hpp"
#include "model/weights/unchanged_tensors.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;

bool is_named(std::string_view module, std::string_view name) {
  return module == name || (module.ends_with(name) && module[module.size() - name.size() - 1] == '.');
}

// Saving a module saves all that is inside it.
bool is_within(const std::string& module, const std::string& name) {
  return ("." + module + ".").find("." + name + ".") != std::string::npos;
}

// The modules of a model that hold weights. A tied head counts.
struct Modules {
  explicit Modules(const ModelConfig& config) {
    const Parameters parameters = parameters_of(make_model(config.with({{"tie_word_embeddings", false}})));
    for (const Parameter& parameter : parameters.all) {
      for (const Piece& piece : parameter.pieces) {
        const std::string module = module_of(piece.tensor.name);
        all.insert(module);
        if (parameter.is_linear()) linear.insert(module);
        if (parameter.role == Parameter::Role::transposed_linear) transposed = true;
        if (is_embedding_or_head(parameter)) vocabulary.insert(module);
        if (parameter.is_experts()) routed.insert(module);
        if (parameter.is_experts() && piece.tensor.shape.size() == 3) stacks.insert(piece.tensor.name);
        if (parameter.role == Parameter::Role::table &&
            (is_named(module, "gate") || is_within(module, "router")))
          routed.insert(module);
        if (stacked_place_of(piece.tensor.name)) single_experts.insert(module);
        // PEFT leaves BERT's pooler frozen, and ModernBERT's head.dense and head.norm.
        if (parameter.optional &&
            (is_score_layer(module) || module == "pre_classifier" || module == "classifier.dense"))
          head.push_back(module);
      }
    }
  }

  std::string linear_kinds() const {
    std::set<std::string> kinds;
    for (const std::string& module : linear) kinds.insert(module.substr(module.rfind('.') + 1));
    return fmt::format("{}", fmt::join(kinds, ", "));
  }

  std::set<std::string> all;
  std::set<std::string> linear;
  std::set<std::string> vocabulary;
  std::set<std::string> routed;          // Experts and routers.
  std::set<std::string> single_experts;  // Matrices that transformers 5 stacks as it loads them.
  std::set<std::string> stacks;          // Not modules, but tensors that hold a matrix of every expert.
  Names head;
  bool transposed = false;  // Its linear layers' weights are [inputs, outputs].
};

bool is_pattern(const Names& targets) {
  return targets.size() == 1 && targets[0].find_first_of("*+?|()[\\^$") != std::string::npos;
}

double scale_of(double alpha, int64_t rank, bool stabilised) {
  return alpha / (stabilised ? std::sqrt(rank) : static_cast<double>(rank));
}

[[noreturn]] void refuse_routed(const std::string& target, const std::string& name, const Modules& modules) {
  throw InputError(
      "lora_target_modules has {}, which names {}; troupe adapts neither experts nor their routers. Use "
      "all-linear, "
      "or name only linear layers ({}), with more of each name if an expert's ends alike",
      target, name, modules.linear_kinds());
}

// Returns whether the target names any module.
template <class Matches>
bool adapt(Adapter& adapter, const Modules& modules, const std::string& target, Matches matches) {
  bool found = false;
  for (const std::string& module : modules.all) {
    if (!matches(module)) continue;
    if (modules.routed.contains(module)) refuse_routed(target, module, modules);
    if (!modules.linear.contains(module)) {
      throw InputError(
          "lora_target_modules has {}, which names {}; troupe adapts only the blocks' linear layers ({}), so "
          "train this one in full with lora_modules_to_save",
          target, module, modules.linear_kinds());
    }
    if (!adapter.saved.contains(module)) adapter.adapted.insert(module);
    found = true;
  }
  const auto stack = std::ranges::find_if(modules.stacks, matches);
  if (!found && stack != modules.stacks.end()) refuse_routed(target, *stack, modules);
  return found;
}

// Returns target_modules as PEFT takes it.
Json choose_targets(Adapter& adapter, const Modules& modules, const Names& targets, bool skips_unknown) {
  if (targets == Names{"all-linear"}) {
    adapt(adapter, modules, targets[0],
          [&](const std::string& module) { return modules.linear.contains(module); });
    return adapter.adapted;
  }
  if (is_pattern(targets)) {
    const ModulePattern pattern(targets[0]);
    adapt(adapter, modules, targets[0], [&](const std::string& module) { return pattern.matches(module); });
    return targets[0];
  }
  Names unknown;
  for (const std::string& target : targets) {
    if (!adapt(adapter, modules, target, [&](const std::string& module) { return is_named(module, target); }))
      unknown.push_back(target);
  }
  if (!skips_unknown && !unknown.empty() && !adapter.adapted.empty())
    throw InputError(
        "lora_target_modules has {}, but the model's linear layers are {}; fix or remove such names",
        fmt::join(unknown, ", "), modules.linear_kinds());
  return targets;
}

// Every other option must be off. Which modules are adapted is read from the tensors, however it was said.
void refuse_variants(const ModelConfig& config) {
  const Names understood{"auto_mapping",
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
                         "revision",
                         "runtime_config",
                         "target_modules",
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
void name_modules_fully(PeftAdapter& peft) {
  peft.config = peft.config.with({{"target_modules", peft.adapter.adapted}, {"modules_to_save", nullptr}});
  peft.save_also({peft.adapter.saved.begin(), peft.adapter.saved.end()});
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
    adapter.adapted.erase(module);
    adapter.saved.insert(module);
    // PEFT always saves RoBERTa's classifier as one module.
    if (std::ranges::none_of(listed, [&](const std::string& name) { return is_within(module, name); }))
      listed.push_back(module.starts_with("classifier.") ? "classifier" : module);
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

std::optional<std::string> base_revision(const fs::path& folder, const std::string& model) {
  check_adapter_folder(folder);
  const ModelConfig config = ModelConfig::read(folder / adapter_config_name);
  if (!config.has("revision") || config.text("base_model_name_or_path", "") != model) return std::nullopt;
  return config.text("revision");
}

PeftAdapter new_adapter(const Settings& settings, const ModelConfig& model, bool skips_unknown_targets) {
  const Modules modules(model);
  const bool is_whole = settings.lora_alpha == std::floor(settings.lora_alpha);
  PeftAdapter peft{{settings.lora_r, scale_of(settings.lora_alpha, settings.lora_r, settings.use_rslora),
                    settings.lora_dropout},
                   {{{"peft_type", "LORA"},
                     {"task_type", modules.head.empty() ? "CAUSAL_LM" : "SEQ_CLS"},
                     {"base_model_name_or_path", settings.model_name_or_path},
                     {"r", settings.lora_r},
                     {"lora_alpha",
                      is_whole ? Json(static_cast<int64_t>(settings.lora_alpha)) : Json(settings.lora_alpha)},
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
    std::ranges::copy_if(modules.all, std::back_inserter(named),
                         [&](const std::string& module) { return is_within(module, name); });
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
  const Names& targets =
      settings.lora_target_modules.empty() ? family_of(model).lora_targets : settings.lora_target_modules;
  peft.config = peft.config.with(
      {{"target_modules", choose_targets(peft.adapter, modules, targets, skips_unknown_targets)}});
  if (peft.adapter.adapted.empty()) {
    throw InputError("lora_target_modules {} leaves no layer to adapt; use all-linear, or some of {}",
                     fmt::join(targets, ", "), modules.linear_kinds());
  }
  if (family_of(model).is_wrapper) name_modules_fully(peft);
  return peft;
}

PeftAdapter read_adapter(const fs::path& folder, const ModelConfig& model, bool cut_short) {
  check_adapter_folder(folder);
  const ModelConfig config = ModelConfig::read(folder / adapter_config_name);
  refuse_variants(config);
  const Modules modules(model);
  config.require("task_type", modules.head.empty() ? R"("CAUSAL_LM")" : R"("SEQ_CLS")");
  const int64_t rank = config.size("r", 8);
  PeftAdapter peft{{rank, scale_of(config.number("lora_alpha", 8), rank, config.flag("use_rslora", false)),
                    config.chance("lora_dropout", 0)},
                   config};
  Names listed = config.texts("modules_to_save");
  for (std::string& name : listed) name = module_of(current_name(name + "."));
  const UnchangedNames unchanged(model);
  const TensorFiles files(folder);
  peft.base_fingerprint = files.metadata(base_fingerprint_key);
  for (const std::string& tensor : files.names()) {
    const bool is_factor = tensor.ends_with(".lora_A.weight") || tensor.ends_with(".lora_B.weight");
    const std::string own = current_name(plain_name(tensor));
    if (tensor.starts_with(adapter_prefix) && unchanged.contains(own)) {
      check_without_effect(files, tensor);
      continue;
    }
    const std::string holder = module_of(own);
    const std::string module = is_factor ? module_of(holder) : holder;
    if (!tensor.starts_with(adapter_prefix) || !(is_factor ? modules.linear : modules.all).contains(module)) {
      if (cut_short) continue;
      throw InputError(
          "the adapter in {} has {}, for which {} has no place; name the model that it was trained on. "
          "troupe adapts only the blocks' linear layers",
          folder.string(), tensor, model.source());
    }
    const auto lists = [&](const std::string& name) { return is_within(module, name); };
    if (!is_factor && std::ranges::none_of(listed, lists) && std::ranges::none_of(modules.head, lists))
      config.refuse("modules_to_save",
                    fmt::format("the adapter also holds {}, so list that module there", tensor));
    if (modules.vocabulary.contains(module)) config.require("ensure_weight_tying", "false");
    (is_factor ? peft.adapter.adapted : peft.adapter.saved).insert(module);
  }
  if (peft.adapter.adapted.empty())
    throw InputError("the adapter in {} holds no LoRA weights; save it again", folder.string());
  peft.save_also(modules.head);
  if (family_of(model).is_wrapper) name_modules_fully(peft);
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
  const Modules modules(model);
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
  return Json::array({adapter->rank, adapter->scale, adapter->dropout, adapter->adapted, adapter->saved})
      .dump();
}

std::optional<Adapter> decode_adapter(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const Json fields = Json::parse(text);
  return Adapter{fields.at(0), fields.at(1), fields.at(2), fields.at(3), fields.at(4)};
}

}  // namespace troupe
