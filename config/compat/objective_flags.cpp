// The flags of TRL's DPOConfig, KTOConfig, RewardConfig and GRPOConfig. Those whose meaning depends on the
// objective are kept as they are, for translate_for_objective.
#include "config/compat/flag_rules.hpp"
#include "config/setting_value.hpp"

namespace troupe {
namespace {

void keep_in_lower_case(const Flag& flag) { flag.set(flag.name, flag.word()); }

// An array of numbers has no quotes.
void weight_list(const Flag& flag) {
  std::string text = flag.value.text;
  if (text.starts_with('[') && text.ends_with(']') && text.find_first_of("\"'") == std::string::npos)
    text = text.substr(1, text.size() - 2);
  flag.set(flag.name, flag.word() == "none" ? "" : text);
}

// It was once a switch.
void reward_scaling(const Flag& flag) {
  const std::optional<bool> truth = parse_truth(flag.value.text);
  flag.set(flag.name, !truth ? flag.word() : *truth ? "group" : "none");
}

void reference_in_advance(const Flag& flag) {
  flag.is_on();  // Refuses what is no truth value.
  flag.layer.ignore(flag.name + " (troupe always does that)", flag.value.origin);
}

}  // namespace

std::vector<FlagRule> objective_flags() {
  using enum Takes;
  const auto kept = [](const Flag& flag) { flag.set(flag.name, flag.value.text); };
  constexpr std::string_view changes_loss = "it would change the loss; leave it out";
  return {
      translated(list, "loss_type", keep_in_lower_case),
      translated(list, "loss_weights reward_weights", weight_list),
      translated(value, "scale_rewards", reward_scaling),
      translated(truth, "shuffle_dataset", kept),
      translated(value, "system_prompt", kept),
      translated(truth, "precompute_ref_log_probs", reference_in_advance),

      only(truth, "sync_ref_model reference_free", "false",
           "the reference is always the model as the run began; leave it out"),
      only(value, "ref_adapter_name ref_model_name_or_path", "",
           "the reference is always the model as the run began; leave it out"),
      only(value, "rpo_alpha", "", "add sft to loss_type instead, and give it this weight in loss_weights"),
      only(value, "ld_alpha delta off_policy_mask_threshold", "", changes_loss),
      only(truth, "use_weighting use_adaptive_entropy", "false", changes_loss),
      only(value, "entropy_coef", "0", changes_loss),
      only(value, "top_entropy_quantile", "1", changes_loss),
      only(value, "f_divergence_type", "reverse_kl", "the divergence is always reverse_kl"),
      only(value, "importance_sampling_level", "token", "each token has a ratio of its own; use token"),
      only(value, "multi_objective_aggregation", "sum_then_normalize",
           "rewards are always summed first; use sum_then_normalize"),
      only(truth, "use_vllm", "false", "the ranks sample by themselves; leave it out"),
      only(value, "min_p", "0", "sampling takes only temperature, top_k and top_p"),
      only(value, "repetition_penalty", "1", "sampling takes only temperature, top_k and top_p"),
      only(anything, "generation_kwargs vllm_structured_outputs_regex vllm_guided_decoding_regex", "",
           "sampling takes only temperature, top_k and top_p"),
      only(anything, "chat_template_kwargs", "", "give the rows a column of that name instead"),
      only(value, "max_tool_calling_iterations", "", "a completion is one turn, and no tool is called"),
      only(value, "log_completions_hub_repo", "",
           "completions go only to completions.jsonl in output_dir; leave it out"),

      // Most of these tune something that is refused above.
      no_effect(truth,
                "cast_lm_head_to_fp32 ds3_gather_for_generation log_multimodal log_unique_prompts "
                "wandb_log_unique_prompts use_transformers_continuous_batching use_transformers_paged "
                "generate_during_eval use_logits_to_keep vllm_enable_sleep_mode "
                "vllm_importance_sampling_correction"),
      no_effect(
          value,
          "precompute_ref_batch_size f_alpha_divergence_coef discopop_tau ref_model_mixup_alpha "
          "ref_model_sync_steps cache_implementation sapo_temperature_neg sapo_temperature_pos vespo_* "
          "entropy_coef_min entropy_coef_max entropy_coef_delta entropy_target num_completions_to_print "
          "vllm_*"),
      no_effect(anything, "transformers_continuous_batching_config"),
  };
}

}  // namespace troupe
