#include "model/weights/peft.hpp"

#include <fmt/format.h>
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "core/error.hpp"
#include "io/weights/shard_index.hpp"
#include "model/families/config_fields.hpp"
#include "model/families/families.hpp"

namespace troupe {
namespace {

// A regular expression for whole module names. PCRE2 reads it as PEFT's Python does, and can bound its work.
// Both calls throw InputError: for bad syntax, and for a match that takes too many steps.
class ModulePattern {
 public:
  explicit ModulePattern(std::string source);

  bool matches(const std::string& module) const;

 private:
  [[noreturn]] void refuse(int code) const;

  std::string source_;
  std::shared_ptr<const pcre2_real_code_8> code_;
};

constexpr int most_match_steps = 100'000;

PCRE2_SPTR bytes_of(const std::string& text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

ModulePattern::ModulePattern(std::string source) : source_(std::move(source)) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(bytes_of(source_), source_.size(), PCRE2_ANCHORED | PCRE2_ENDANCHORED,
                                   &error, &offset, nullptr);
  if (code == nullptr) refuse(error);
  code_.reset(code, pcre2_code_free);
}

bool ModulePattern::matches(const std::string& module) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> limits(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!data || !limits) throw std::bad_alloc();
  pcre2_set_match_limit(limits.get(), most_match_steps);
  const int result =
      pcre2_match(code_.get(), bytes_of(module), module.size(), 0, 0, data.get(), limits.get());
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) refuse(result);
  return result >= 0;
}

void ModulePattern::refuse(int code) const {
  std::array<PCRE2_UCHAR, 256> reason{};
  pcre2_get_error_message(code, reason.data(), reason.size());
  throw InputError(
      "lora_target_modules '{:.200}' is no regular expression that troupe can use ({}); list the modules "
      "instead",
      source_, reinterpret_cast<const char*>(reason.data()));
}

namespace fs = std::filesystem;

using Names = std::vector<std::string>;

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
        if (parameter.role == Parameter::Role::vocabulary) vocabulary.insert(module);
        // PEFT leaves BERT's pooler frozen.
        if (parameter.optional && module.ends_with("classifier")) head.push_back(module);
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
  Names head;
  bool transposed = false;  // Its linear layers' weights are [inputs, outputs].
};

bool is_named(const std::string& module, const std::string& name) {
  return module == name || module.ends_with("." + name);
}

// Saving a module saves all that is inside it.
bool is_within(const std::string& module, const std::string& name) {
  return ("." + module + ".").find("." + name + ".") != std::string::npos;
}

bool is_pattern(const Names& targets) {
  return targets.size() == 1 && targets[0].find_first_of("*+?|()[\\^$") != std::string::npos;
}

double scale_of(double alpha, int64_t rank, bool stabilised) {
  return alpha / (stabilised ? std::sqrt(rank) : static_cast<double>(rank));
}

// Returns whether the target names any module.
template <class Matches>
bool adapt(Adapter& adapter, const Modules& modules, const std::string& target, Matches matches) {
  bool found = false;
  for (const std::string& module : modules.all) {
    if (!matches(module)) continue;
    if (!modules.linear.contains(module)) {
      throw InputError(
          "lora_target_modules has {}, which names {}; troupe adapts only the blocks' linear layers ({}), so "
          "train this one in full with lora_modules_to_save",
          target, module, modules.linear_kinds());
    }
    if (!adapter.saved.contains(module)) adapter.adapted.insert(module);
    found = true;
  }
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

}  // namespace

void PeftAdapter::save_also(const std::vector<std::string>& modules) {
  Names listed = config.texts("modules_to_save");
  for (const std::string& module : modules) {
    adapter.adapted.erase(module);
    adapter.saved.insert(module);
    if (std::ranges::none_of(listed, [&](const std::string& name) { return is_within(module, name); }))
      listed.push_back(module);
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
  const Names listed = config.texts("modules_to_save");
  const TensorFiles files(folder);
  peft.base_fingerprint = files.metadata(base_fingerprint_key);
  for (const std::string& tensor : files.names()) {
    const bool is_factor = tensor.ends_with(".lora_A.weight") || tensor.ends_with(".lora_B.weight");
    const std::string holder = module_of(std::string(plain_name(tensor)));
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
    if (const std::optional<int64_t> rows = rows_of(module)) config = config.with({{"vocab_size", *rows}});
  }
  const std::optional<int64_t> classes = rows_of("classifier");
  if (!classes) return config;
  std::vector<std::string> labels = read_labels(
      fs::exists(folder / adapter_labels_name) ? ModelConfig::read(folder / adapter_labels_name) : model);
  if (std::ssize(labels) != *classes) labels = read_labels({{{"num_labels", *classes}}, folder.string()});
  return with_labels(config, labels)
      .with({{"architectures", Json::array({family_of(model).architectures[0]})}});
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
