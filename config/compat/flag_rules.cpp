#include "config/compat/flag_rules.hpp"

#include <algorithm>
#include <map>

#include "config/data_sets.hpp"
#include "config/json_setting.hpp"
#include "config/number.hpp"
#include "config/setting_value.hpp"
#include "core/error.hpp"
#include "core/letter_case.hpp"

namespace troupe {
namespace {

void keep(const Flag& flag) { flag.set(flag.name, flag.value.text); }

void defer(const Flag& flag, std::string_view key) {
  flag.layer.set(note_name(NoteKind::pending, key), written_as(flag.name, flag.value));
}

// A bare `no` becomes `false` when a YAML library saves the file again.
void strategy(const Flag& flag) { flag.set(flag.name, flag.word() == "false" ? "no" : flag.word()); }

void log_level(const Flag& flag) {
  if (flag.word() == "passive") return flag.ignore();
  flag.set(flag.name, flag.word() == "critical" ? "error" : flag.word());
}

// Paging changes where the moments lie, and not what they are.
void optimizer(const Flag& flag) {
  flag.set(flag.name, flag.word() == "paged_adamw_32bit" ? "adamw" : flag.value.text);
}

void max_length(const Flag& flag) {
  if (flag.word() != "none" && flag.word() != "null") return keep(flag);
  flag.set(flag.name, std::to_string(unlimited_length));
}

void best_metric(const Flag& flag) {
  flag.set(flag.name, flag.value.text.substr(flag.value.text.starts_with("eval_") ? 5 : 0));
}

void report_to(const Flag& flag) {
  std::vector<std::string> kept;
  for (const std::string& item : items_of(flag.name, flag.value)) {
    const std::string target = lower_case(item);
    const std::string tracker = target == "all" ? "tensorboard" : target;
    if (tracker == "tensorboard" || tracker == "mlflow" || tracker == "wandb") {
      if (std::ranges::count(kept, tracker) == 0) kept.push_back(tracker);
    } else if (target != "none") {
      flag.layer.ignore("report_to " + item, flag.value.origin);
    }
  }
  flag.set(flag.name, list_text(kept));
}

void dataset_names(const Flag& flag) { flag.set(flag.name, data_names_text(data_names_in(flag.value.text))); }

// settle_data reads these once every source is known. An empty one still overrides the job file's.
void mixture_part(const Flag& flag) {
  const std::string word = flag.word();
  if (!word.empty() && word != "none" && word != "null" && word != "[]") return keep(flag);
  flag.ignore();
}

void streaming(const Flag& flag) {
  flag.ignore();
  if (!flag.is_on()) return;
  flag.layer.say(
      NoteKind::warning,
      fmt::format("{} is true (from {}), but troupe fetches and tokenises the whole split before step 1",
                  flag.name, flag.value.origin));
}

// TRL has renamed two of its strategies.
void packing_strategy(const Flag& flag) {
  const std::string word = flag.word();
  flag.set(flag.name, word == "ffd" ? "bfd" : word == "bfd-requeue" ? "bfd_split" : flag.value.text);
}

// Recipes give years to mean that a rank should never give up.
void ddp_timeout(const Flag& flag) {
  const double most = find_declaration(flag.name)->bounds.high;
  if (parse_number(flag.value.text).value_or(0) <= most) return keep(flag);
  flag.set(flag.name, fmt::format("{:.0f}", most));
  flag.layer.say(NoteKind::remark, fmt::format("ddp_timeout {} (from {}) is cut to {:.0f} seconds",
                                               flag.value.text, flag.value.origin, most));
}

void offload_device(const Flag& flag) {
  flag.set(flag.name, offload_device_for(flag.name, {flag.word(), flag.value.origin}, flag.layer).text);
}

void mixed_precision(const Flag& flag) {
  const std::string word = flag.word();
  if (word == "bf16" || word == "fp16") return flag.set(word, "true");
  if (word != "no" && word != "false") flag.refuse("use bf16, fp16 or no");
  flag.set("bf16", "false");
  flag.set("fp16", "false");
}

// The master weights stay in fp32, whatever type the model would have been loaded in.
void model_dtype(const Flag& flag) {
  const std::string word = flag.word();
  if (word == "bfloat16" || word == "float16")
    return flag.fall_back(word[0] == 'b' ? "bf16" : "fp16", "true");
  if (word != "float32" && word != "auto" && word != "none") flag.refuse("use float32, bfloat16 or float16");
  flag.ignore();
}

void task_type(const Flag& flag) {
  if (flag.word() != "causal_lm" && flag.word() != "seq_cls")
    flag.refuse("troupe trains CAUSAL_LM and SEQ_CLS");
  flag.set(flag.name, flag.word() == "seq_cls" ? "SEQ_CLS" : "CAUSAL_LM");
}

void cpu(const Flag& flag) { flag.is_on() ? flag.set("use_cpu", "true") : flag.ignore(); }

void sharding(const Flag& flag) {
  // FSDP 1 also numbers its strategies, and FSDP 2 only asks whether to shard again after forward.
  static const std::map<std::string, std::string> stages{{"full_shard", "3"},
                                                         {"hybrid_shard", "3"},
                                                         {"shard_grad_op", "2"},
                                                         {"hybrid_shard_zero2", "2"},
                                                         {"no_shard", "0"},
                                                         {"true", "3"},
                                                         {"false", "2"},
                                                         {"1", "3"},
                                                         {"2", "2"},
                                                         {"3", "0"},
                                                         {"4", "3"},
                                                         {"5", "2"}};
  if (!stages.contains(flag.word())) flag.refuse("use full_shard, shard_grad_op or no_shard");
  flag.fall_back("zero_stage", stages.at(flag.word()));
}

void fsdp(const Flag& flag) {
  if (flag.word().empty() || flag.word() == "[]" || flag.word() == "false") return flag.ignore();
  for (const std::string& item : items_of(flag.name, flag.value)) {
    for (const std::string_view option : words_of(item)) {
      if (option == "offload") {
        flag.fall_back("offload_param_device", "cpu");
      } else if (option != "auto_wrap") {
        sharding({flag.name, {std::string(option), flag.value.origin}, flag.layer});
      }
    }
  }
  flag.fall_back("zero_stage", "3");
}

void gpus(const Flag& flag) {
  const size_t colon = flag.value.text.find(':');
  if (flag.name != "gpu_ids" && !flag.word().starts_with("localhost:"))
    flag.refuse("troupe starts ranks only on this host; write localhost:0,1, or start it once on each host");
  std::string ids = flag.name == "gpu_ids" ? flag.value.text : flag.value.text.substr(colon + 1);
  std::erase_if(
      ids, [](char letter) { return std::string_view("[]\"' \n").find(letter) != std::string_view::npos; });
  defer({flag.name, {ids, flag.value.origin}, flag.layer}, "gpu_ids");
}

// Its entries are flags themselves.
void nested(const Flag& flag) {
  if (flag.word().empty() || flag.word() == "none") return flag.ignore();
  const JsonSetting map(flag.name, flag.value, flag.layer.locate);
  for (const ConfigNode& entry : map.root.items) {
    if (entry.is(ConfigNode::Kind::null)) continue;
    const bool needs_prefix = flag.name == "parallelism_config" && !entry.key.starts_with(flag.name);
    const std::string name = needs_prefix ? flag.name + "_" + entry.key : entry.key;
    const FlagRule* rule = find_rule(name);
    if (rule == nullptr || rule->translate == nested)
      flag.refuse(fmt::format("troupe has nothing like its {}; leave that out", entry.key));
    apply({name, {entry.flat_text(), map.origin_of(entry)}, flag.layer});
  }
}

// Its other entries say when gradients are exchanged, which changes no number.
void accumulation(const Flag& flag) {
  if (flag.word().empty() || flag.word() == "none") return flag.ignore();
  const JsonSetting map(flag.name, flag.value, flag.layer.locate);
  const auto steps = std::ranges::find(map.root.items, "num_steps", &ConfigNode::key);
  steps == map.root.items.end() ? flag.ignore() : flag.set("gradient_accumulation_steps", steps->flat_text());
}

// Ring attention and Ulysses give the same result. accelerate writes a 1 for each kind that is not in use.
void parallel_size(const Flag& flag) {
  if (flag.word() == "1") return flag.ignore();
  if (flag.name.ends_with("tp_size")) return flag.set("tensor_parallel_size", flag.value.text);
  if (!flag.name.starts_with("parallelism_config_dp"))
    return flag.set("sequence_parallel_size", flag.value.text);
  const bool shards = flag.name.ends_with("shard_size");
  if (shards) flag.fall_back("zero_stage", "3");
  defer(flag, shards ? "dp_shard_size" : "dp_replicate_size");
}

using enum Takes;

std::vector<FlagRule> translated_flags() {
  return {
      translated(value, "config config_file", keep),
      translated(anything, "deepspeed", keep),
      renamed(value, "deepspeed_config_file deepspeed_config", "deepspeed"),
      renamed(value, "accelerate_config", "config_file"),
      translated(anything, "model_init_kwargs accelerator_config parallelism_config", nested),
      translated(anything, "gradient_accumulation_kwargs", accumulation),

      translated(value, "eval_strategy save_strategy", strategy),
      translated(value, "log_level", log_level),
      translated(value, "optim", optimizer),
      translated(value, "bnb_4bit_quant_type", keep),
      translated(value, "max_length", max_length),
      translated(truth, "tf32 hub_private_repo load_in_4bit load_in_8bit use_bnb_nested_quant",
                 [](const Flag& flag) { flag.word() == "none" ? flag.ignore() : keep(flag); }),
      translated(value, "metric_for_best_model", best_metric),
      translated(list, "report_to", report_to),
      translated(value, "packing_strategy", packing_strategy),
      translated(value, "ddp_timeout", ddp_timeout),
      translated(value, "offload_optimizer_device offload_param_device", offload_device),

      translated(list, "dataset_name eval_dataset_name", dataset_names),
      translated(anything, "dataset_mixture dataset_mixer datasets", mixture_part),
      translated(list, "dataset_splits dataset_configs", mixture_part),
      translated(value, "test_split_size", mixture_part),
      translated(truth, "streaming dataset_streaming", streaming),

      renamed(value, "evaluation_strategy", "eval_strategy"),
      renamed(value, "max_seq_length model_max_length", "max_length"),
      renamed(value, "per_gpu_train_batch_size", "per_device_train_batch_size"),
      renamed(value, "per_gpu_eval_batch_size", "per_device_eval_batch_size"),
      renamed(list, "train_file", "dataset_name"),
      renamed(list, "validation_file", "eval_dataset_name"),
      renamed(value, "text_column", "dataset_text_field"),
      renamed(value, "revision", "model_revision"),
      renamed(value, "push_to_hub_model_id", "hub_model_id"),
      renamed(value, "hub_model_revision", "hub_revision"),
      renamed(value, "lora_rank", "lora_r"),
      renamed(value, "gradient_clipping", "max_grad_norm"),
      renamed(truth, "activation_checkpointing", "gradient_checkpointing"),
      renamed(truth, "bnb_4bit_use_double_quant", "use_bnb_nested_quant"),
      translated(value, "mixed_precision", mixed_precision),
      translated(value, "dtype torch_dtype", model_dtype),
      translated(value, "lora_task_type", task_type),
      translated(truth, "cpu no_cuda", cpu),

      renamed(value, "num_cpu_threads_per_process", "cpu_threads"),
      renamed(value, "nnodes num_nodes", "num_machines"),
      renamed(value, "node_rank", "machine_rank"),
      renamed(value, "master_addr", "main_process_ip"),
      renamed(value, "master_port", "main_process_port"),
      translated(value, "nproc_per_node num_gpus", [](const Flag& flag) { defer(flag, "nproc_per_node"); }),
      translated(anything, "gpu_ids include", gpus),
      translated(value,
                 "tp_size parallelism_config_tp_size parallelism_config_sp_size parallelism_config_cp_size "
                 "parallelism_config_dp_replicate_size parallelism_config_dp_shard_size",
                 parallel_size),
      translated(truth, "use_deepspeed",
                 [](const Flag& flag) { flag.is_on() ? flag.fall_back("zero_stage", "2") : flag.ignore(); }),
      translated(truth, "use_fsdp",
                 [](const Flag& flag) { flag.is_on() ? flag.fall_back("zero_stage", "3") : flag.ignore(); }),
      translated(list, "fsdp", fsdp),
      translated(value, "fsdp_sharding_strategy fsdp_reshard_after_forward", sharding),
      translated(truth, "fsdp_offload_params",
                 [](const Flag& flag) {
                   flag.is_on() ? flag.fall_back("offload_param_device", "cpu") : flag.ignore();
                 }),
      translated(truth, "fsdp_activation_checkpointing",
                 [](const Flag& flag) {
                   flag.is_on() ? flag.fall_back("gradient_checkpointing", "true") : flag.ignore();
                 }),
  };
}

std::vector<FlagRule> refused_flags() {
  return {
      only(value, "push_to_hub_organization", "", "write ORGANIZATION/NAME in hub_model_id instead"),
      only(truth, "do_train", "true", "troupe train always trains; leave it out"),
      only(value, "label_smoothing_factor neftune_noise_alpha", "0",
           "it would change the loss; leave it out"),
      only(anything, "optim_args optim_target_modules", "",
           "troupe's optimizers take no such options; leave it out"),
      only(truth, "adafactor", "false", "the optimizer is AdamW, RMSprop or SGD"),
      only(truth, "average_tokens_across_devices", "true",
           "the loss is always the mean over a step's targets"),
      only(truth, "auto_find_batch_size", "false",
           "it would change the global batch; leave it out, and `troupe plan` finds layouts that keep it"),
      only(truth, "split_batches", "false", "per_device_train_batch_size always counts one rank's rows"),
      only(truth, "group_by_length", "false",
           "it would change the order of rows; leave it out, and see train_sampling_strategy"),
      only(truth, "ignore_data_skip", "false", "a resumed run always goes on from the same row"),
      only(value, "truncation_mode", "keep_start", "long rows always keep their start"),
      only(value, "truncation_side", "right", "long rows always keep their start"),
      only(truth, "auto_insert_empty_system_msg", "false",
           "put the system message in the rows or the template"),
      only(value, "tokenizer_name_or_path", "",
           "troupe uses the model's tokenizer; chat_template_path takes another model's template and tokens"),
      only(value, "past_index", "-1", "no supported model carries state between batches"),
      only(truth, "use_dora", "false", "troupe trains plain LoRA and rsLoRA; leave it out"),
      only(truth, "tpu use_megatron_lm use_mps_device", "false",
           "troupe runs on its own engine, on CUDA or the CPU"),
      only(
          value,
          "hostfile deepspeed_hostfile mpirun_hostfile exclude deepspeed_exclusion_filter "
          "deepspeed_inclusion_filter",
          "",
          "troupe starts ranks only on this host; start it once on each, with num_machines and machine_rank"),
  };
}

std::vector<FlagRule> flags_without_effect() {
  return {
      // TrainingArguments, in transformers 4 and 5.
      no_effect(
          truth,
          "bf16_full_eval fp16_full_eval torch_compile use_liger_kernel use_liger use_cache "
          "log_on_each_node logging_nan_inf_filter include_num_input_tokens_seen include_tokens_per_second "
          "prediction_loss_only eval_do_concat_batches eval_use_gather_object batch_eval_metrics "
          "include_inputs_for_metrics save_on_each_node save_safetensors enable_jit_checkpoint "
          "hub_always_push restore_callback_states_from_checkpoint "
          "dataloader_pin_memory dataloader_persistent_workers dataloader_in_order remove_unused_columns "
          "ddp_find_unused_parameters ddp_broadcast_buffers ddp_static_graph skip_memory_metrics do_eval "
          "do_predict jit_mode_eval use_ipex use_legacy_prediction_loop dispatch_batches even_batches "
          "use_seedable_sampler non_blocking use_configured_state use_stateful_dataloader debug"),
      no_effect(
          value,
          "torch_compile_backend torch_compile_mode torchdynamo torch_empty_cache_steps logging_strategy "
          "log_level_replica project trackio_* eval_delay eval_accumulation_steps hub_token "
          "hub_strategy push_to_hub_token dataloader_num_workers dataloader_prefetch_factor "
          "dataloader_multiprocessing_context length_column_name ddp_bucket_cap_mb ddp_backend local_rank "
          "fp16_opt_level fp16_backend half_precision_backend ray_scope mp_parameters"),
      no_effect(list, "include_for_metrics label_names"),
      no_effect(anything,
                "gradient_checkpointing_kwargs activation_checkpointing_kwargs "
                "liger_kernel_config fsdp_config env"),
      // TRL, and the example scripts of transformers.
      no_effect(
          truth,
          "trust_remote_code padding_free eval_packing "
          "ignore_bias_buffers gradient_checkpointing_use_reentrant low_cpu_mem_usage use_fast_tokenizer "
          "overwrite_cache pad_to_max_length"),
      no_effect(value,
                "attn_implementation dataset_num_proc dataset_batch_size num_of_sequences "
                "chars_per_token pad_to_multiple_of bnb_4bit_quant_storage bnb_4bit_compute_dtype "
                "preprocessing_num_workers device_map"),
      no_effect(anything, "dataset_kwargs"),
      // alignment-handbook and open-r1.
      no_effect(truth, "use_flash_attention_2 overwrite_hub_revision push_to_hub_revision"),
      no_effect(value, "base_model_revision model_code_revision"),
      no_effect(list, "benchmarks callbacks"),
      // accelerate launch, deepspeed and torchrun.
      no_effect(
          truth,
          "quiet module multi_gpu enable_cpu_affinity same_network downcast_bf16 zero3_init_flag "
          "zero3_save_16bit_model use_parallelism_config standalone no_python no_local_rank tpu_* fsdp_* "
          "dynamo_* fp8_* megatron_lm_* parallelism_config_sp_* parallelism_config_cp_*"),
      no_effect(value,
                "main_training_function rdzv_backend rdzv_conf rdzv_id rdzv_endpoint monitor_interval "
                "log_dir role tee vm "
                "offload_optimizer_nvme_path offload_param_nvme_path deepspeed_multinode_launcher "
                "seq_parallel_communication_data_type deepspeed_moe_layer_cls_names aws_access_key_id "
                "aws_secret_access_key"),
  };
}

// The first rule that fits a name applies.
const std::vector<std::pair<std::string_view, FlagRule>>& rules() {
  static const auto table = [] {
    std::vector<std::pair<std::string_view, FlagRule>> by_name;
    for (const std::vector<FlagRule>& part :
         {translated_flags(), refused_flags(), flags_without_effect(), objective_flags()}) {
      for (const FlagRule& rule : part) {
        for (const std::string_view name : words_of(rule.names)) by_name.emplace_back(name, rule);
      }
    }
    return by_name;
  }();
  return table;
}

}  // namespace

const FlagRule* find_rule(std::string_view name) {
  for (const auto& [known, rule] : rules()) {
    if (known.ends_with('*') ? name.starts_with(known.substr(0, known.size() - 1)) : name == known)
      return &rule;
  }
  return nullptr;
}

std::vector<std::string_view> foreign_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, rule] : rules()) {
    if (!name.ends_with('*')) names.push_back(name);
  }
  return names;
}

}  // namespace troupe
