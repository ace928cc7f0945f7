#include "config/compat/deepspeed_file.hpp"

#include <filesystem>

#include "config/compat/deepspeed_block.hpp"
#include "config/number.hpp"
#include "config/setting_value.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

constexpr std::string_view changes_result = "would change the result";

void defer(DeepSpeedBlock& top, const char* key) {
  if (const std::optional<GivenValue> value = top.value(key))
    top.layer().values[note_name(NoteKind::pending, key)] = *value;
}

void read_precision(DeepSpeedBlock block, const std::string& setting) {
  block.pin("enabled", setting);
  for (const char* key : {"loss_scale", "initial_scale_power", "loss_scale_window", "hysteresis",
                          "consecutive_hysteresis", "min_loss_scale"}) {
    const std::optional<GivenValue> value = block.value(key);
    // A scale must stay above 0.
    const bool is_no_floor =
        value && key == std::string_view("min_loss_scale") && parse_number(value->text) == 0.0;
    setting == "fp16" && !is_no_floor ? block.pin(key, key) : block.ignore(key);
  }
  block.ignore(
      "auto_cast fp16_master_weights_and_grads bf16_master_weights_and_grads bf16_optimizer_states "
      "immediate_grad_update check_grad_overflow check_overflow");
  block.refuse_the_rest();
}

void read_autocast(DeepSpeedBlock block) {
  const std::optional<GivenValue> dtype = block.value("dtype");
  if (block.truth("enabled") == true) {
    const GivenValue type = dtype.value_or(block.given("float16"));
    const bool is_bf16 = type.text.ends_with("bfloat16") || type.text == "bf16";
    if (!is_bf16 && !type.text.ends_with("float16") && type.text != "fp16")
      throw InputError("dtype is '{}' (from {}); it takes bfloat16 or float16", type.text, type.origin);
    block.layer().pin(is_bf16 ? "bf16" : "fp16", {"true", type.origin});
  } else {
    block.ignore("enabled dtype");
  }
  block.ignore("lower_precision_safe_modules");
  block.refuse_the_rest();
}

void read_offload(DeepSpeedBlock& zero, const char* key, const char* old_key, const std::string& setting) {
  if (const std::optional<GivenValue> old = zero.value(old_key))
    zero.layer().pin(setting, {truth_of(old_key, *old) ? "cpu" : "none", old->origin});
  std::optional<DeepSpeedBlock> block = zero.block(key);
  if (!block) return;
  if (const std::optional<GivenValue> device = block->value("device"))
    zero.layer().pin(setting, offload_device_for(setting, *device, zero.layer()));
  block->ignore(
      "nvme_path pin_memory buffer_count buffer_size max_in_cpu ratio pipeline pipeline_read pipeline_write "
      "fast_init super_offload cpuadam_cores_perc");
  block->refuse_the_rest();
}

void read_zero(DeepSpeedBlock& top) {
  if (const ConfigNode* old = top.node("zero_optimization");
      old != nullptr && old->is(ConfigNode::Kind::scalar)) {
    if (const std::optional<bool> is_on = top.truth("zero_optimization"))
      top.layer().pin("zero_stage", top.given(*old, *is_on ? "1" : "0"));
    return;
  }
  std::optional<DeepSpeedBlock> zero = top.block("zero_optimization");
  if (!zero) return;
  zero->pin("stage", "zero_stage");
  read_offload(*zero, "offload_optimizer", "cpu_offload", "offload_optimizer_device");
  read_offload(*zero, "offload_param",
               zero->has("cpu_offload_params") ? "cpu_offload_params" : "cpu_offload_param",
               "offload_param_device");
  zero->refuse_if_on(
      "zero_quantized_weights zero_quantized_nontrainable_weights zero_quantized_gradients zeropp_loco_param "
      "zenflow",
      changes_result);
  zero->ignore(
      "contiguous_gradients reduce_scatter allgather_partitions use_multi_rank_bucket_allreduce "
      "memory_efficient_linear ignore_unused_parameters load_from_fp32_weights reduce_bucket_size "
      "allgather_bucket_size overlap_comm sub_group_size round_robin_gradients elastic_checkpoint "
      "legacy_stage1 zero_hpz_partition_size mics_shard_size mics_hierarchical_params_gather leaf_module "
      "cpu_offload_use_pin_memory pipeline_loading_checkpoint override_module_apply log_trace_cache_warnings "
      "enable_sanity_checks save_muon_momentum_buffer_in_memory");
  for (const std::string_view key :
       words_of("prefetch_bucket_size param_persistence_threshold model_persistence_threshold "
                "max_live_parameters max_reuse_distance gather_16bit_weights_on_model_save "
                "gather_fp16_weights_on_model_save module_granularity_threshold "
                "use_all_reduce_for_fetch_params allgather_sequential"))
    zero->ignore(fmt::format("{0} stage3_{0}", key));
  zero->refuse_the_rest();
}

void read_tensor_parallel(DeepSpeedBlock block) {
  // 0 turns it off.
  if (std::optional<GivenValue> size = block.value("autotp_size")) {
    if (parse_number(size->text) == 0.0) size->text = '1';
    block.layer().pin("tensor_parallel_size", *size);
  }
  block.ignore(
      "tp tp_overlap_comm dtype tp_grain_size keep_module_on_host replace_with_kernel_inject "
      "injection_policy "
      "injection_policy_tuple partition_config preset_model");
  block.refuse_the_rest();
}

void read_tensorboard(DeepSpeedBlock block) {
  if (block.truth("enabled") == true) {
    const std::optional<GivenValue> folder = block.value("output_path");
    const std::optional<GivenValue> job = block.value("job_name");
    GivenSettings& fallbacks = block.layer().fallbacks;
    const GivenValue wanted = block.given(*block.node("enabled"), "tensorboard");
    if (block.layer().find("report_to") != nullptr) block.ignore("enabled");
    fallbacks["report_to"] = wanted;
    if (job) fallbacks["run_name"] = *job;
    if (folder && !folder->text.empty())
      fallbacks["logging_dir"] = {std::filesystem::path(folder->text) / (job ? job->text : ""),
                                  folder->origin};
  } else {
    block.ignore("enabled output_path job_name");
  }
  block.warn_of_the_rest();
}

void read_clipping(DeepSpeedBlock& top) {
  top.pin("gradient_clipping", "max_grad_norm");
  if (top.has("gradient_clipping")) return;
  const GivenValue* given = top.layer().find("max_grad_norm");
  const GivenValue norm = given != nullptr ? *given : GivenValue{"1", "the default"};
  top.layer().say(
      NoteKind::remark,
      fmt::format("max_grad_norm {} (from {}) applies, since the DeepSpeed file has no gradient_clipping",
                  norm.text, norm.origin));
}

void read_unused(DeepSpeedBlock& top) {
  top.refuse_if_on(
      "amp compression_training quantize_training weight_quantization eigenvalue progressive_layer_drop "
      "curriculum_learning data_efficiency sparse_attention elasticity autotuning",
      changes_result);
  top.ignore(
      "steps_per_print wall_clock_breakdown memory_breakdown dump_state prescale_gradients "
      "gradient_predivide_factor sparse_gradients communication_data_type "
      "seq_parallel_communication_data_type "
      "seq_parallel_comm_data_type data_types disable_allgather zero_allow_untested_optimizer "
      "zero_force_ds_cpu_optimizer activation_checkpointing aio checkpoint flops_profiler comms_logger wandb "
      "csv_monitor comet timers nebula hybrid_engine pipeline compile graph_harvesting vocabulary_size "
      "use_data_before_expert_parallelism stage3_gather_16bit_weights_on_model_save");
}

}  // namespace

void read_deepspeed_file(const GivenValue& config, SettingsLayer& layer) {
  const JsonSetting file("deepspeed", config, layer.locate);
  DeepSpeedBlock top(file, layer);
  // accelerate's stage is for jobs without a file, or with a stage of "auto".
  const ConfigNode* zero = file.root.find("zero_optimization");
  if (zero == nullptr || zero->find("stage") == nullptr) layer.fallbacks.erase("zero_stage");

  defer(top, "train_batch_size");
  defer(top, "data_parallel_size");
  top.pin("train_micro_batch_size_per_gpu", "per_device_train_batch_size");
  for (const char* key : {"gradient_accumulation_steps", "sequence_parallel_size", "dataloader_drop_last"})
    top.pin(key, key);
  read_zero(top);
  if (const auto block = top.block("tensor_parallel")) read_tensor_parallel(*block);

  std::optional<DeepSpeedBlock> autocast = top.block("torch_autocast");
  if (autocast) read_autocast(*autocast);
  const bool autocasts = autocast && autocast->truth("enabled") == true;
  for (const auto& [key, setting] : {std::pair{"fp16", "fp16"}, {"bf16", "bf16"}, {"bfloat16", "bf16"}}) {
    std::optional<DeepSpeedBlock> block = top.block(key);
    if (!block) continue;
    // Autocast is used with these blocks turned off.
    autocasts && block->truth("enabled") != true ? top.ignore(key) : read_precision(*block, setting);
  }

  read_clipping(top);
  read_update_blocks(top);
  if (const auto block = top.block("tensorboard")) read_tensorboard(*block);
  read_unused(top);
  top.warn_of_the_rest();
}

}  // namespace troupe
