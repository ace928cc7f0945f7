#include "config/declarations.hpp"

#include <fmt/format.h>

#include "config/global_batch.hpp"
#include "config/objectives.hpp"
#include "config/spelling.hpp"
#include "core/error.hpp"
#include "core/overloaded.hpp"

namespace troupe {
namespace {

constexpr Declaration::Bounds at_least_one{.low = 1};
constexpr Declaration::Bounds positive{.low_open = true};
constexpr Declaration::Bounds below_one{.high = 1, .high_open = true};
constexpr Declaration::Bounds any_seed{.high = std::numeric_limits<uint32_t>::max()};
constexpr Declaration::Bounds process_count{.low = 1, .high = 1024};

// A setting's name is its field's name.
#define SETTING(group, field, ...) \
  Declaration { group, #field, &Settings::field, __VA_ARGS__ }

std::vector<Declaration> declare() {
  return {
      SETTING("Model", model_name_or_path, "A Hugging Face model folder, or a name on the hub"),
      SETTING("Model", model_revision, "The branch, tag or commit to fetch from the hub"),
      SETTING("Model", cache_dir, "Where models from the hub are kept; by default as in huggingface_hub"),
      SETTING("Model", problem_type,
              "What a classifier learns, by default as stored or as its labels show; it makes a language "
              "model one",
              {}, {"single_label_classification", "multi_label_classification", "regression"}),
      SETTING("Model", num_labels, "A classifier's scores for each row; it also makes a language model one",
              {.low = 1, .high = 100'000}),
      SETTING("Model", ignore_mismatched_sizes,
              "Start a new classifier head if the stored one has other labels"),
      SETTING("Model", allow_unused_weights,
              "Train although config.json has no place for some stored tensors"),

      SETTING("LoRA", use_peft, "Train a LoRA adapter, and leave the model's weights as they are"),
      SETTING("LoRA", adapter_name_or_path, "A PEFT adapter to go on training"),
      SETTING("LoRA", allow_other_base, "Take that adapter although it was trained on other weights"),
      SETTING("LoRA", lora_r, "The adapter's rank", {.low = 1, .high = 4096}),
      SETTING("LoRA", lora_alpha, "The adapter's output is scaled by lora_alpha / lora_r", positive),
      SETTING("LoRA", lora_dropout, "Dropout on the adapter's input", below_one),
      SETTING("LoRA", lora_target_modules,
              "The linear layers to adapt, or all-linear; by default as in PEFT"),
      SETTING("LoRA", lora_target_parameters,
              "Stacked experts or routers to adapt, such as mlp.experts.gate_up_proj"),
      SETTING("LoRA", lora_modules_to_save, "Modules to train in full, and to save with the adapter"),
      SETTING("LoRA", use_rslora, "Scale by lora_alpha / sqrt(lora_r) instead"),
      SETTING("LoRA", lora_task_type, "SEQ_CLS makes a language model a classifier", {},
              {"CAUSAL_LM", "SEQ_CLS"}),

      SETTING("Quantisation", load_in_4bit,
              "Hold the frozen linear layers and experts in 4 bits; by default as a starting adapter was "
              "trained"),
      SETTING("Quantisation", load_in_8bit, "The same in 8 bits"),
      SETTING("Quantisation", bnb_4bit_quant_type, "What the 4 bits stand for", {}, {"nf4", "fp4"}),
      SETTING("Quantisation", use_bnb_nested_quant,
              "Quantise the 4-bit weights' scales too, which saves about 0.3 bits a weight"),

      SETTING("Tokenizer", chat_template, "The text of a Jinja chat template to use"),
      SETTING("Tokenizer", chat_template_path, "A Jinja file or a model folder whose chat template to use"),
      SETTING("Tokenizer", eos_token, "Takes the place of the tokenizer's end-of-sequence token"),
      SETTING("Tokenizer", pad_token, "The padding token of the saved tokenizer; training pads nothing"),
      SETTING("Tokenizer", add_tokens, "Tokens to add; the embedding grows if it must"),
      SETTING("Tokenizer", add_special_tokens, "The same, for special tokens"),
      SETTING("Tokenizer", resize_token_embeddings, "Give the embedding exactly one row for each token"),

      SETTING("Data", dataset_name, "Data files, folders or globs, or a dataset on the hub"),
      SETTING("Data", dataset_config, "Which of a dataset's configs to read; by default its default one"),
      SETTING("Data", dataset_revision, "The dataset's branch, tag or commit on the hub"),
      SETTING("Data", dataset_train_split, "The split to train on"),
      SETTING("Data", dataset_test_split, "The split to evaluate on, if eval_strategy asks for that"),
      SETTING("Data", dataset_mixture, "Several datasets, each with its own split, columns and weight"),
      SETTING("Data", dataset_text_field, "The column that holds plain text; by default text"),
      SETTING("Data", dataset_columns, "Other names for columns, such as prompt=question completion=answer"),
      SETTING("Data", dataset_ignore_columns, "Columns to read the rows without"),
      SETTING("Data", allow_dropped_content, "Train although the chat template drops part of a conversation"),
      SETTING("Data", completion_only_loss, "Leave prompts out of the loss"),
      SETTING("Data", assistant_only_loss, "In conversations, train on the assistant's turns alone"),
      SETTING("Data", max_length, "Longer rows are cut to this many tokens; by default the model's context",
              {.low = 2}),
      SETTING("Data", packing,
              "Join rows into packs of up to max_length tokens, or else 1024, each of which counts as a row"),
      SETTING("Data", packing_strategy, "What packing does with a row that does not fit", {},
              {"bfd", "bfd_split", "wrapped"}),
      SETTING("Data", train_sampling_strategy,
              "The order of rows in an epoch, by default sequential for kto, which shuffles once", {},
              {"random", "sequential"}),
      SETTING("Data", dataloader_drop_last, "Drop an epoch's last global batch if it is short"),
      SETTING("Data", seed, "Seeds the order of rows, eval_split, dropout and new weights", any_seed),
      SETTING("Data", data_seed, "Takes the place of seed for the data", any_seed),

      SETTING("Layout", num_processes, "Ranks in all, each a process; on GPUs the default is one for each",
              process_count),
      SETTING("Layout", min_processes, "Go on with as few ranks as this, and grow back to num_processes",
              process_count),
      SETTING("Layout", tensor_parallel_size, "Ranks that split each layer and share a batch", process_count),
      SETTING("Layout", sequence_parallel_size, "Ranks that split a batch's tokens, and attention's heads",
              process_count),
      SETTING("Layout", expert_parallel_size,
              "Data and sequence ranks that each hold some of a layer's experts", process_count),
      SETTING("Layout", zero_stage, "Shard optimizer state (1), gradients too (2), weights too (3)",
              {.high = 3}),
      SETTING("Layout", per_device_train_batch_size,
              "Rows in a micro-batch; with global_batch_size, the most", {.low = 1, .high = 1 << 20}),
      SETTING("Layout", gradient_accumulation_steps, "Micro-batches in a step", {.low = 1, .high = 1 << 20}),
      SETTING("Layout", global_batch_size, "Rows in a step, on any number of ranks; accumulation follows",
              {.low = 1, .high = largest_global_batch}),
      SETTING("Layout", use_cpu,
              "True for the CPU, false to insist on GPUs; by default GPUs where there are any"),
      SETTING("Layout", cpu_threads, "Threads per rank; by default the ranks share the cores evenly",
              process_count),
      SETTING("Layout", ddp_timeout,
              "Seconds that a rank waits for another in a collective, and a machine for another to join",
              {.low = 1, .high = 1e6}),
      SETTING("Layout", gpu_transport,
              "How GPUs exchange tensors; auto takes the first that passes the link test", {},
              {"auto", "nccl", "nccl_no_nvls", "nccl_no_p2p", "host"}),
      SETTING("Layout", gpu_link, "What joins the GPUs, for estimating the time of a step", {},
              {"auto", "pcie", "nvlink", "network"}),
      SETTING("Layout", link_test_timeout, "Seconds after which a group's start or link test counts as hung",
              {.low = 1, .high = 1e6}),

      SETTING("Memory", gradient_checkpointing,
              "Keep only each block's input, and compute the rest again in backward"),
      SETTING("Memory", offload_optimizer_device,
              "Where optimizer state lies and is updated, if not on the device", {}, {"none", "cpu"}),
      SETTING("Memory", offload_param_device, "At zero_stage 3, the same for the weights", {},
              {"none", "cpu"}),
      SETTING("Memory", device_memory,
              "What each rank may use, such as 96GB; by default its share of its device's free memory"),
      SETTING("Memory", keep_activations,
              "Keep even what is cheap to compute again; by default on GPUs that have the room"),
      SETTING(
          "Memory", head_chunk_size,
          "Targets whose logits exist at one time; by default up to 1024, or 4096 on GPUs that have the room",
          {.low = 16, .high = 1 << 20}),
      SETTING("Memory", activation_offloading,
              "Keep each block's input in host memory until backward; it implies gradient_checkpointing"),
      SETTING("Memory", mlp_tile_size, "Tokens whose MLP activations exist at one time; by default all",
              {.low = 16, .high = 1 << 24}),
      SETTING(
          "Memory", share_prompts,
          "Compute a prompt once for all of its answers in a micro-batch; by default where that is faster"),
      SETTING("Memory", sampling_batch_size,
              "Sequences that a data rank samples at one time; by default up to 256, or 64 on the CPU",
              {.low = 1, .high = 1 << 16}),
      SETTING(
          "Memory", kv_cache_tokens,
          "The size of a rank's key/value cache; by default what those sequences can need, or else what fits",
          at_least_one),

      SETTING("GPU", gpu_attention, "Whose attention runs; cudnn makes any fallback an error", {},
              {"auto", "cudnn", "own"}),
      SETTING("GPU", gpu_self_check,
              "When kernels' numbers are checked before step 1; auto remembers earlier verdicts", {},
              {"auto", "always", "never"}),
      SETTING("GPU", full_determinism,
              "Use only kernels and collectives that repeat their bits, as the CPU's always do"),
      SETTING("GPU", matmul_workspace_mib, "The MiB that cuBLASLt may use for partial sums",
              {.low = 1, .high = 4096}),

      SETTING("Hosts", num_machines, "Hosts in the job, unless Slurm, mpirun or torchrun starts it",
              process_count),
      SETTING("Hosts", machine_rank, "This host's place among them, from 0", {.high = 1023}),
      SETTING("Hosts", main_process_ip, "How the others reach machine 0; by default its host name"),
      SETTING("Hosts", main_process_port, "Where machine 0 listens; 0 takes any free port", {.high = 65535}),

      SETTING("Precision", bf16,
              "Compute in bfloat16, with fp32 master weights and gradients; by default on GPUs from SM80 on"),
      SETTING("Precision", fp16,
              "Compute in float16, with fp32 master weights and gradients, and a loss scale"),
      SETTING("Precision", pure_bf16,
              "Keep weights, gradients and moments in bfloat16, with no fp32 masters; it implies bf16"),
      SETTING("Precision", tf32, "Let fp32 matmuls round their operands to TF32, on GPUs from SM80 on"),
      SETTING("Precision", loss_scale, "A fixed loss scale for fp16; 0 makes it dynamic"),
      SETTING("Precision", initial_scale_power, "A dynamic scale starts at 2 to this power", {.high = 64}),
      SETTING("Precision", loss_scale_window, "Steps without overflow that double the scale", at_least_one),
      SETTING("Precision", hysteresis, "Overflows that halve the scale", at_least_one),
      SETTING("Precision", consecutive_hysteresis, "Count only consecutive overflows"),
      SETTING("Precision", min_loss_scale, "An overflow at this scale ends the run", positive),

      SETTING("Optimizer", num_train_epochs, "Passes over the data", positive),
      SETTING("Optimizer", max_steps, "If positive, the number of steps, whatever num_train_epochs says",
              {.low = -1}),
      SETTING("Optimizer", optim, "AdamW under any of its names, AdamW with 8-bit moments, RMSprop or SGD",
              {},
              {"adamw_torch", "adamw_torch_fused", "adamw_apex_fused", "adamw_hf", "adamw",
               "paged_adamw_32bit", "adamw_8bit", "adamw_bnb_8bit", "paged_adamw_8bit", "rmsprop", "sgd"}),
      SETTING("Optimizer", learning_rate,
              "The schedule's peak; by default 1e-06 for dpo, kto and grpo, and 0.0001 for reward"),
      SETTING("Optimizer", router_aux_loss_coef,
              "The weight of the experts' load-balancing loss; by default the model's, if it sets "
              "output_router_logits"),
      SETTING("Optimizer", weight_decay, "Applies to everything but biases and norms"),
      SETTING("Optimizer", decay_all_weights,
              "Decay biases and norms too, as DeepSpeed's optimizer block does"),
      SETTING("Optimizer", adam_beta1, "Decay of AdamW's first moment", below_one),
      SETTING("Optimizer", adam_beta2, "Decay of AdamW's second moment", below_one),
      SETTING("Optimizer", adam_epsilon, "Added to AdamW's denominator", {.low = 1e-30}),
      SETTING("Optimizer", max_grad_norm, "Clips the global gradient norm; 0 turns clipping off"),
      SETTING("Optimizer", lr_scheduler_type, "The learning-rate schedule", {},
              {"linear", "cosine", "cosine_with_restarts", "cosine_with_min_lr", "polynomial", "constant",
               "constant_with_warmup", "inverse_sqrt", "warmup_stable_decay", "WarmupLR", "WarmupDecayLR",
               "WarmupCosineLR"}),
      SETTING("Optimizer", lr_scheduler_kwargs, "The schedule's options, as a JSON object"),
      SETTING("Optimizer", warmup_steps, "Steps of warm-up; below 1, a fraction of the run"),
      SETTING("Optimizer", warmup_ratio, "Warm-up as a fraction of the run, if warmup_steps is 0",
              {.high = 1}),

      SETTING("Objective", objective, "What the job trains for; `troupe dpo` and its like set it", {},
              {objective_names.begin(), objective_names.end()}),
      SETTING("Objective", beta,
              "How closely the model is held to the reference; by default 0.1, or 0 for grpo"),
      SETTING(
          "Objective", loss_type,
          "For dpo, one or more of sigmoid, robust, hinge, ipo, sigmoid_norm, sft, apo_zero and apo_down, or "
          "kto_pair; for kto, kto or apo_zero_unpaired; for grpo, dapo, grpo, dr_grpo or bnpo; by default "
          "the first"),
      SETTING("Objective", loss_weights, "The weight of each of dpo's losses; by default 1"),
      SETTING("Objective", label_smoothing, "The share of pairs that the robust loss takes to be reversed",
              {.high = 0.5, .high_open = true}),
      SETTING("Objective", disable_dropout,
              "Turn all dropout off, LoRA's too; by default for dpo, kto and reward"),
      SETTING("Objective", max_prompt_length, "Longer prompts keep their last so many tokens", at_least_one),
      SETTING("Objective", desirable_weight, "For kto, the weight of the rows whose label is true"),
      SETTING("Objective", undesirable_weight, "The same for those whose label is false"),
      SETTING("Objective", center_rewards_coefficient,
              "For reward, the weight of a penalty that keeps the scores around 0"),

      SETTING("Sampling", temperature,
              "Divides the logits; in predict, 0 or no sampling setting takes the likeliest token",
              {.high = 100}),
      SETTING("Sampling", top_k, "Sample among this many tokens; 0 for all"),
      SETTING("Sampling", top_p, "Sample among the likeliest tokens with this much probability",
              {.high = 1, .low_open = true}),
      SETTING("Sampling", max_completion_length, "The most tokens in a completion of grpo",
              {.low = 1, .high = 1 << 20}),

      SETTING("GRPO", reward_funcs,
              "Python functions that score completions, as module.function, or TRL's built-in ones"),
      SETTING("GRPO", reward_model_name_or_path, "A reward model that scores them too"),
      SETTING("GRPO", reward_weights, "The weight of each reward, the model's first; by default 1"),
      SETTING("GRPO", num_generations, "Completions for each prompt", {.low = 2, .high = 1 << 16}),
      SETTING("GRPO", num_generations_eval, "The same for held-out prompts; by default num_generations",
              {.low = 1, .high = 1 << 16}),
      SETTING("GRPO", generation_batch_size, "Completions in a generation; by default those of one step",
              {.low = 2, .high = 1 << 20}),
      SETTING("GRPO", steps_per_generation, "The same, counted in each data rank's micro-batches",
              {.low = 1, .high = 1 << 20}),
      SETTING("GRPO", num_iterations, "Passes over each generation", {.low = 1, .high = 1 << 10}),
      SETTING("GRPO", epsilon, "A token's probability ratio is clipped at 1 - epsilon"),
      SETTING("GRPO", epsilon_high, "It is also clipped at 1 + epsilon_high; by default epsilon"),
      SETTING("GRPO", scale_rewards, "Whose standard deviation divides the advantages", {},
              {"group", "batch", "none"}),
      SETTING("GRPO", mask_truncated_completions,
              "Leave completions that reach max_completion_length out of the loss"),
      SETTING("GRPO", use_bias_correction_kl, "Multiply the KL term by the probability ratio"),
      SETTING("GRPO", async_scoring,
              "Score one generation while the next is sampled, by weights that lag one generation"),

      SETTING("Evaluation", eval_dataset_name, "Held-out rows, named as in dataset_name"),
      SETTING("Evaluation", eval_split, "Hold out this fraction of the rows instead; from 1 on, this many"),
      SETTING("Evaluation", eval_strategy, "When to evaluate; by default, before and after training", {},
              {"no", "steps", "epoch"}),
      SETTING("Evaluation", eval_steps,
              "Steps between evaluations, or a fraction of the run; by default logging_steps", positive),
      SETTING("Evaluation", eval_on_start,
              "Evaluate before the first step; by default, if eval_strategy is not given"),
      SETTING("Evaluation", per_device_eval_batch_size, "Rows in an evaluation micro-batch",
              {.low = 1, .high = 1 << 20}),
      SETTING("Evaluation", load_best_model_at_end, "Save the model of the best evaluation, not the last"),
      SETTING("Evaluation", metric_for_best_model, "What best means, by default loss, or reward for grpo", {},
              {"loss", "accuracy", "f1", "f1_micro", "mse", "mae", "pearson", "rewards/accuracies",
               "rewards/margins", "reward"}),
      SETTING("Evaluation", greater_is_better, "By default, unless the metric is a loss or an error"),
      SETTING("Evaluation", early_stopping_patience,
              "End the job after this many evaluations without improvement", at_least_one),
      SETTING("Evaluation", early_stopping_threshold, "An improvement must be greater than this"),

      SETTING("Recovery", save_strategy, "When to save a checkpoint; best saves after each best evaluation",
              {}, {"no", "steps", "epoch", "best"}),
      SETTING("Recovery", save_steps, "Steps between checkpoints; below 1, a fraction of the run", positive),
      SETTING("Recovery", save_total_limit, "Keep only this many checkpoints; 0 keeps all"),
      SETTING("Recovery", save_only_model, "Save model folders, from which no run can resume"),
      SETTING("Recovery", resume_from_checkpoint,
              "A checkpoint folder, latest, or false; by default the newest in output_dir if it is of this "
              "same job"),
      SETTING("Recovery", resume_with_changes,
              "Resume although the model, the data or the global batch has changed"),
      SETTING("Recovery", max_restarts, "How often to start again after a failure"),
      SETTING("Recovery", snapshot_seconds,
              "The least time between snapshots in host memory, for restarts; 0 for none", {.high = 1e6}),
      SETTING("Recovery", io_timeout,
              "Seconds without progress after which loading or saving counts as stuck",
              {.low = 2, .high = 1e6}),
      SETTING("Recovery", heartbeat_timeout, "Seconds of silence after which a rank counts as frozen",
              {.low = 2, .high = 1e6}),
      SETTING("Recovery", kernel_timeout,
              "Seconds after which a kernel counts as hung; by default 300 on GPUs, and no limit on the CPU",
              {.low = 1, .high = 1e6}),
      SETTING("Recovery", reward_timeout,
              "Seconds after which a call of a reward function or model counts as hung",
              {.low = 1, .high = 1e6}),

      SETTING("Output", output_dir, "Receives the model and trainer_state.json"),
      SETTING("Output", overwrite_output_dir,
              "Replace a model that is already there, and set other runs' checkpoints aside"),
      SETTING("Output", save_dtype,
              "The type of the saved weights; by default float32, or the source's with bf16 or fp16", {},
              {"float32", "bfloat16", "float16"}),
      SETTING("Output", logging_steps, "Steps between log entries; below 1, a fraction of the run", positive),
      SETTING("Output", logging_first_step, "Also log step 1"),
      SETTING("Output", log_completions, "Write each of grpo's completions to completions.jsonl"),
      SETTING("Output", reward_funcs_dir,
              "Where reward_funcs are looked for first; by default the working folder"),
      SETTING("Output", log_level, "The least important messages to show", {},
              {"debug", "info", "warning", "error"}),
      SETTING("Output", disable_tqdm, "Print plain lines even on a terminal"),
      SETTING("Output", trace, "Write a Perfetto timeline of every stream to this file"),
      SETTING("Output", report_to, "Where else the log goes: tensorboard, mlflow, wandb or none"),
      SETTING("Output", logging_dir, "Receives TensorBoard's files; by default a folder in output_dir/runs"),
      SETTING("Output", run_name, "A name for the run"),
      SETTING("Output", wandb_project, "The run's project in Weights & Biases"),
      SETTING("Output", wandb_entity, "The team that owns that project"),
      SETTING("Output", wandb_run_group, "The run's group in that project"),
      SETTING("Output", push_to_hub, "Upload the saved model with the hub's hf command"),
      SETTING("Output", hub_model_id, "The repository to upload to; by default the name of output_dir"),
      SETTING("Output", hub_revision, "The branch to upload to"),
      SETTING("Output", hub_private_repo, "Whether a repository that the upload creates is private"),
  };
}

#undef SETTING

}  // namespace

std::string Declaration::text_in(const Settings& settings) const {
  const auto text = Overloaded{
      []<class T>(const std::optional<T>& value) { return value ? fmt::format("{}", *value) : ""; },
      [](const std::vector<std::string>& items) { return fmt::format("{}", fmt::join(items, ", ")); },
      [](const auto& value) { return fmt::format("{}", value); }};
  return std::visit([&](auto member) { return text(settings.*member); }, field);
}

std::span<const Declaration> declarations() {
  static const std::vector<Declaration> table = declare();
  return table;
}

const Declaration* find_declaration(std::string_view name) {
  for (const Declaration& declaration : declarations()) {
    if (declaration.name == name) return &declaration;
  }
  return nullptr;
}

void refuse_unknown_setting(std::string_view name, std::string_view origin,
                            std::span<const std::string_view> other_names) {
  std::vector<std::string_view> names;
  for (const Declaration& declaration : declarations()) names.push_back(declaration.name);
  // People shorten names, and should then be led to troupe's own.
  for (const std::string_view other : other_names) {
    if (std::abs(std::ssize(other) - std::ssize(name)) <= 2) names.push_back(other);
  }
  const std::string suggestion = suggestion_for(name, names);
  throw InputError("{:.100} (from {}) is not a setting of troupe{}", name, origin,
                   suggestion.empty() ? "; `troupe train --help` lists all" : suggestion);
}

}  // namespace troupe
