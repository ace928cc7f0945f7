// Reads the optimizer and scheduler blocks of a DeepSpeed file.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "config/compat/deepspeed_block.hpp"
#include "config/number.hpp"
#include "config/setting_value.hpp"
#include "config/yaml_settings.hpp"
#include "core/error.hpp"
#include "core/letter_case.hpp"

namespace troupe {
namespace {

GivenValue type_of(DeepSpeedBlock& block, std::string_view name) {
  const std::optional<GivenValue> type = block.value("type");
  if (!type)
    throw InputError("{}: the {} block has no type; give one, or remove the block",
                     source_in(block.given("").origin), name);
  return *type;
}

// The explicit value of a setting, if it is above 0.
const GivenValue* positive(const SettingsLayer& layer, const std::string& name) {
  const GivenValue* value = layer.find(name);
  return value != nullptr && parse_number(value->text) > 0.0 ? value : nullptr;
}

void read_betas(DeepSpeedBlock& params) {
  const ConfigNode* betas = params.node("betas");
  if (betas == nullptr || betas->text == "auto") return;
  if (!betas->is(ConfigNode::Kind::list) || betas->items.size() != 2) {
    throw InputError("betas is {} (from {}); it takes a list of two numbers", betas->flat_text(),
                     params.given(*betas, "").origin);
  }
  for (const size_t index : {0, 1}) {
    const std::string beta = betas->items[index].flat_text();
    if (beta != "auto") params.layer().pin(fmt::format("adam_beta{}", index + 1), params.given(*betas, beta));
  }
}

void read_adam(DeepSpeedBlock& params, bool is_adamw) {
  SettingsLayer& layer = params.layer();
  read_betas(params);
  params.pin("eps", "adam_epsilon");
  const bool decouples = params.truth("adam_w_mode") != false || is_adamw;
  if (params.truth("torch_adam") == true && decouples && !params.has("weight_decay"))
    layer.fallbacks["weight_decay"] = params.given("0.01");
  if (const GivenValue* decay = positive(layer, "weight_decay"); decay != nullptr && !decouples) {
    throw InputError(
        "adam_w_mode is false (from {}), but troupe has only decoupled decay; remove it, or weight_decay {} "
        "(from {})",
        params.value("adam_w_mode")->origin, decay->text, decay->origin);
  }
  if (params.truth("bias_correction") == false) {
    throw InputError("bias_correction is false (from {}), which is not supported; remove it",
                     params.value("bias_correction")->origin);
  }
  params.ignore("fp32_optimizer_states set_grad_none");
}

void read_optimizer(DeepSpeedBlock block) {
  SettingsLayer& layer = block.layer();
  const GivenValue type = type_of(block, "optimizer");
  const std::string kind = lower_case(type.text);
  if (kind != "adam" && kind != "adamw" && kind != "sgd")
    throw InputError("the optimizer {} (from {}) is not supported; use Adam, AdamW or SGD", type.text,
                     type.origin);
  layer.pin("optim", {kind == "sgd" ? "sgd" : "adamw", type.origin});
  layer.fallbacks["decay_all_weights"] = block.given("true");

  std::optional<DeepSpeedBlock> params = block.block("params");
  if (!params || !params->has("lr")) layer.fallbacks["learning_rate"] = block.given("1e-3");
  if (params) {
    params->pin("lr", "learning_rate");
    params->pin("weight_decay", "weight_decay");
    if (kind != "sgd") read_adam(*params, kind == "adamw");
    params->refuse_if_on("amsgrad maximize momentum dampening nesterov", "would change the update");
    params->refuse_if_on("max_grad_norm", "belongs at the top, as gradient_clipping");
    params->ignore("fused foreach");
    params->refuse_the_rest();
  }
  block.ignore("legacy_fusion");
  block.refuse_the_rest();
}

struct Scheduler {
  std::string_view type;
  std::string_view like;  // The schedule of transformers that has the same shape.
  std::string_view options;
};

constexpr std::array schedulers{
    Scheduler{"WarmupLR", "constant_with_warmup", "warmup_min_lr warmup_type"},
    Scheduler{"WarmupDecayLR", "linear", "warmup_min_lr warmup_type total_num_steps"},
    Scheduler{"WarmupCosineLR", "cosine", "warmup_min_ratio cos_min_ratio warmup_type total_num_steps"},
};

[[noreturn]] void refuse_both(std::string_view setting, const GivenValue& given, const GivenValue& theirs) {
  throw InputError("{} {} (from {}) contradicts {} (from {}); drop one", setting, given.text, given.origin,
                   theirs.text, theirs.origin);
}

void check_option(std::string_view key, const GivenValue& value, const SettingsLayer& layer) {
  const bool is_type = key == "warmup_type";
  if (is_type ? value.text != "log" && value.text != "linear" : !(parse_number(value.text) >= 0.0)) {
    throw InputError("{} is '{}' (from {}); it takes {}", key, value.text, value.origin,
                     is_type ? "log or linear" : "a number no less than 0");
  }
  const GivenValue* steps = positive(layer, "max_steps");
  if (key == "total_num_steps" && steps != nullptr && parse_number(steps->text) != parse_number(value.text))
    refuse_both("max_steps", *steps, value);
}

void read_scheduler_params(DeepSpeedBlock params, const Scheduler& scheduler) {
  SettingsLayer& layer = params.layer();
  if (scheduler.type != "WarmupCosineLR") {
    if (params.has("warmup_max_lr")) layer.fallbacks.erase("learning_rate");
    params.pin("warmup_max_lr", "learning_rate");
  }
  if (const std::optional<GivenValue> warmup = params.value("warmup_num_steps")) {
    const GivenValue* ratio = positive(layer, "warmup_ratio");
    if (ratio != nullptr && positive(layer, "warmup_steps") == nullptr)
      refuse_both("warmup_ratio", *ratio, *warmup);
    layer.pin("warmup_steps", *warmup);
  }
  std::vector<std::string> options;
  for (const std::string_view key : words_of(scheduler.options)) {
    const std::optional<GivenValue> value = params.value(key);
    if (!value) continue;
    check_option(key, *value, layer);
    options.push_back(fmt::format("{}: {}", json_string(key), json_string(value->text)));
  }
  if (!options.empty()) {
    layer.values["lr_scheduler_kwargs"] = {fmt::format("{{{}}}", fmt::join(options, ", ")),
                                           source_in(params.given("").origin) + ", as scheduler.params"};
  }
  params.ignore("last_batch_iteration");
  params.refuse_the_rest();
}

void read_scheduler(DeepSpeedBlock block) {
  SettingsLayer& layer = block.layer();
  const GivenValue type = type_of(block, "scheduler");
  const auto* scheduler = std::ranges::find(schedulers, type.text, &Scheduler::type);
  if (scheduler == schedulers.end()) {
    throw InputError(
        "the scheduler {} (from {}) is not supported; use WarmupLR, WarmupDecayLR or WarmupCosineLR, or "
        "remove the block and give lr_scheduler_type",
        type.text, type.origin);
  }
  if (const GivenValue* asked = layer.find("lr_scheduler_type")) {
    if (asked->text != scheduler->like && asked->text != type.text)
      refuse_both("lr_scheduler_type", *asked, type);
    layer.values.erase("lr_scheduler_type");
  }
  layer.pin("lr_scheduler_type", type);
  if (const GivenValue* options = layer.find("lr_scheduler_kwargs");
      options != nullptr && !read_yaml_map(options->text, "lr_scheduler_kwargs").empty())
    refuse_both("lr_scheduler_kwargs", *options, type);

  const std::optional<DeepSpeedBlock> params = block.block("params");
  if ((!params || !params->has("warmup_num_steps")) && layer.find("warmup_ratio") == nullptr)
    layer.fallbacks["warmup_steps"] = block.given("1000");
  if (params) read_scheduler_params(*params, *scheduler);
  block.refuse_the_rest();
}

}  // namespace

void read_update_blocks(DeepSpeedBlock& top) {
  if (const auto block = top.block("optimizer")) read_optimizer(*block);
  if (const auto block = top.block("scheduler")) read_scheduler(*block);
}

}  // namespace troupe
