// A job's settings, with their defaults. declarations.cpp gives each its name, help and check.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.hpp"

namespace troupe {

// A setting as the user wrote it.
struct GivenValue {
  std::string text;
  std::string origin;  // "the command line", "job.yaml:4"
};

// By name. Flags, job files and the wire all carry settings in this form.
using GivenSettings = std::map<std::string, GivenValue>;

// What a job trains for. The setting `objective` has these names.
enum class Goal { sft, dpo, kto, reward, grpo };

struct Settings {
  std::string objective = "sft";

  std::string model_name_or_path;
  std::string model_revision = "main";
  std::string cache_dir;
  std::string problem_type;
  std::optional<int64_t> num_labels;
  bool ignore_mismatched_sizes = false;
  bool allow_unused_weights = false;

  bool use_peft = false;
  std::string adapter_name_or_path;
  bool allow_other_base = false;
  int64_t lora_r = 16;
  double lora_alpha = 32;
  double lora_dropout = 0.05;
  std::vector<std::string> lora_target_modules;
  std::vector<std::string> lora_target_parameters;
  std::vector<std::string> lora_modules_to_save;
  bool use_rslora = false;
  std::string lora_task_type;

  bool load_in_4bit = false;
  bool load_in_8bit = false;
  std::string bnb_4bit_quant_type = "nf4";
  bool use_bnb_nested_quant = false;

  std::string chat_template;
  std::string chat_template_path;
  std::string eos_token;
  std::string pad_token;
  std::vector<std::string> add_tokens;
  std::vector<std::string> add_special_tokens;
  bool resize_token_embeddings = false;

  std::string dataset_name;
  std::string dataset_config;
  std::string dataset_revision = "main";
  std::string dataset_train_split = "train";
  std::string dataset_test_split = "test";
  std::string dataset_mixture;  // JSON. data_sets.hpp reads it.
  std::string dataset_text_field;
  std::vector<std::string> dataset_columns;
  std::vector<std::string> dataset_ignore_columns;
  bool allow_dropped_content = false;
  bool completion_only_loss = true;
  bool assistant_only_loss = false;
  std::optional<int64_t> max_length;
  bool packing = false;
  std::string packing_strategy = "bfd";
  std::string train_sampling_strategy = "random";
  bool dataloader_drop_last = false;
  int64_t seed = 42;
  std::optional<int64_t> data_seed;

  int64_t num_processes = 1;
  std::optional<int64_t> min_processes;
  int64_t tensor_parallel_size = 1;
  int64_t sequence_parallel_size = 1;
  int64_t expert_parallel_size = 1;
  int64_t zero_stage = 0;
  int64_t per_device_train_batch_size = 8;
  int64_t gradient_accumulation_steps = 1;
  std::optional<int64_t> global_batch_size;
  std::optional<bool> use_cpu;
  std::optional<int64_t> cpu_threads;
  int64_t ddp_timeout = 1800;
  std::string gpu_transport = "auto";
  int64_t link_test_timeout = 60;
  std::string gpu_link = "auto";

  bool gradient_checkpointing = false;
  std::string offload_optimizer_device = "none";
  std::string offload_param_device = "none";
  std::string device_memory;
  std::optional<bool> keep_activations;
  std::optional<int64_t> head_chunk_size;
  bool activation_offloading = false;
  std::optional<int64_t> mlp_tile_size;

  std::string gpu_attention = "auto";
  std::string gpu_self_check = "auto";
  bool full_determinism = false;
  int64_t matmul_workspace_mib = 32;

  int64_t num_machines = 1;
  std::optional<int64_t> machine_rank;
  std::string main_process_ip;
  int64_t main_process_port = 0;

  std::optional<bool> bf16;  // A job's set-up settles it by the device.
  bool fp16 = false;
  bool pure_bf16 = false;
  std::optional<bool> tf32;
  double loss_scale = 0;
  int64_t initial_scale_power = 16;
  int64_t loss_scale_window = 1000;
  int64_t hysteresis = 2;
  bool consecutive_hysteresis = false;
  double min_loss_scale = 1;

  double num_train_epochs = 3;
  int64_t max_steps = -1;
  std::string optim = "adamw_torch";
  double learning_rate = 5e-5;
  double weight_decay = 0;
  bool decay_all_weights = false;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.999;
  double adam_epsilon = 1e-8;
  double max_grad_norm = 1;
  std::optional<double> router_aux_loss_coef;
  std::string lr_scheduler_type = "linear";
  std::string lr_scheduler_kwargs;
  double warmup_steps = 0;
  double warmup_ratio = 0;

  // parse_settings gives `beta`, `loss_type` and `disable_dropout` their objective's defaults.
  std::optional<double> beta;
  std::vector<std::string> loss_type;
  std::vector<std::string> loss_weights;
  std::optional<bool> disable_dropout;
  std::optional<bool> share_prompts;
  double label_smoothing = 0;
  std::optional<int64_t> max_prompt_length;
  double desirable_weight = 1;
  double undesirable_weight = 1;
  double center_rewards_coefficient = 0;

  double temperature = 1;
  int64_t top_k = 0;
  double top_p = 1;
  int64_t max_completion_length = 512;
  std::optional<int64_t> sampling_batch_size;
  std::optional<int64_t> kv_cache_tokens;

  int64_t num_generations = 8;
  std::optional<int64_t> num_generations_eval;
  std::optional<int64_t> generation_batch_size;
  std::optional<int64_t> steps_per_generation;
  int64_t num_iterations = 1;
  double epsilon = 0.2;
  std::optional<double> epsilon_high;
  std::string scale_rewards = "group";
  bool mask_truncated_completions = false;
  bool use_bias_correction_kl = true;
  std::vector<std::string> reward_funcs;
  std::string reward_funcs_dir;
  std::string reward_model_name_or_path;
  std::vector<std::string> reward_weights;
  int64_t reward_timeout = 600;
  bool async_scoring = false;
  bool log_completions = false;

  std::string eval_dataset_name;
  double eval_split = 0;
  std::string eval_strategy;
  std::optional<double> eval_steps;
  std::optional<bool> eval_on_start;
  int64_t per_device_eval_batch_size = 8;
  bool load_best_model_at_end = false;
  std::string metric_for_best_model;
  std::optional<bool> greater_is_better;
  std::optional<int64_t> early_stopping_patience;
  double early_stopping_threshold = 0;

  std::string save_strategy = "steps";
  double save_steps = 500;
  int64_t save_total_limit = 0;
  bool save_only_model = false;
  std::string resume_from_checkpoint;
  bool starts_over = false;  // No setting of its own: resume_from_checkpoint is false.
  bool resume_with_changes = false;
  int64_t max_restarts = 3;
  int64_t heartbeat_timeout = 20;
  std::optional<int64_t> kernel_timeout;
  int64_t io_timeout = 1800;
  double snapshot_seconds = 1;

  std::string output_dir = "trainer_output";
  bool overwrite_output_dir = false;
  std::string save_dtype;
  double logging_steps = 10;
  bool logging_first_step = false;
  std::string log_level = "info";
  bool disable_tqdm = false;
  std::string trace;
  std::vector<std::string> report_to;
  std::string logging_dir;
  std::string run_name;
  std::string wandb_project;
  std::string wandb_entity;
  std::string wandb_run_group;
  bool push_to_hub = false;
  std::string hub_model_id;
  std::string hub_revision;
  std::optional<bool> hub_private_repo;

  Goal goal() const;
  bool has_reference() const {
    return goal() == Goal::dpo || goal() == Goal::kto || (goal() == Goal::grpo && beta > 0);
  }

  bool has_training_data() const { return !dataset_name.empty() || !dataset_mixture.empty(); }
  // Whether held-out rows come from files of their own, or from eval_split.
  bool has_held_out_rows() const;

  int64_t fewest_ranks() const { return min_processes.value_or(num_processes); }
  bool is_elastic() const { return fewest_ranks() < num_processes; }

  bool trains_adapter() const { return use_peft || !adapter_name_or_path.empty(); }

  // Whether a language model is to get a score head in the place of its own.
  bool asks_for_classifier() const {
    return goal() == Goal::reward || !problem_type.empty() || num_labels ||
           (trains_adapter() && lora_task_type == "SEQ_CLS");
  }

  // As in transformers, naming a metric is enough for the best checkpoint to be found and kept.
  bool tracks_best() const {
    return load_best_model_at_end || !metric_for_best_model.empty() || acts_on_evaluations();
  }

  // Whether an evaluation's result decides what the ranks do next.
  bool acts_on_evaluations() const { return early_stopping_patience || save_strategy == "best"; }

  // Whether each evaluation that is the best so far gets a checkpoint.
  bool saves_each_best() const {
    return save_strategy == "best" || (early_stopping_patience && load_best_model_at_end);
  }

  // The tokens in a pack. Without rows to go by, a plan also takes a row to have so many.
  int64_t pack_length() const { return max_length.value_or(1024); }

  // Of working weights and activations.
  DType dtype() const { return bf16 == true ? DType::bf16 : fp16 ? DType::f16 : DType::f32; }

  // As in DeepSpeed, weights can be offloaded only at stage 3. They are updated where they lie.
  bool offloads_weights() const { return offload_param_device == "cpu" && zero_stage == 3; }
  bool offloads_state() const { return offload_optimizer_device == "cpu" || offloads_weights(); }

  // The f32 numbers that the optimizer keeps for each weight.
  int64_t moments() const { return optim == "sgd" ? 0 : optim == "rmsprop" ? 1 : 2; }

  bool has_8bit_moments() const { return optim.ends_with("_8bit"); }

  double initial_loss_scale() const;
  bool scales_loss_dynamically() const { return fp16 && loss_scale == 0; }
};

// A list of weights that parse_settings has checked, as numbers. An empty list stands for `count` ones.
std::vector<double> weights_in(const std::vector<std::string>& list, size_t count);

// Checks each value, and the values against each other. Throws InputError.
Settings parse_settings(const GivenSettings& given);

}  // namespace troupe
