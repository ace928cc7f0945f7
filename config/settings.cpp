#include "config/settings.hpp"

#include <cmath>

#include "config/byte_count.hpp"
#include "config/data_sets.hpp"
#include "config/global_batch.hpp"
#include "config/objectives.hpp"
#include "config/refusals.hpp"
#include "config/resolution.hpp"
#include "config/setting_value.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

bool trains_on_one_file(const Settings& settings) {
  const std::string& name = settings.dataset_name;
  return names_data_files(name) && name.find_first_of("*?[") == std::string::npos;
}

void check_evaluation(const Settings& settings) {
  const bool has_file = !settings.eval_dataset_name.empty();
  if (settings.eval_split > 1 && settings.eval_split != std::floor(settings.eval_split))
    throw InputError("eval_split is {}; give a fraction below 1, or a whole number of rows",
                     settings.eval_split);
  if (has_file && settings.eval_split > 0) {
    throw InputError("eval_dataset_name and eval_split both give held-out rows; drop one of them");
  }
  // Whether other data has a dataset_test_split shows only when its files are found.
  const bool may_have_split = settings.has_training_data() && !trains_on_one_file(settings);
  if (asks_for_evaluations(settings) && !has_file && settings.eval_split == 0 && !may_have_split) {
    throw InputError(
        "eval_strategy and eval_on_start need held-out rows; give eval_dataset_name or eval_split");
  }
}

// The best model is taken from a checkpoint, so each checkpoint needs an evaluation of its own.
void check_best_model(const Settings& settings) {
  const bool evaluates_on_the_way =
      settings.eval_strategy.empty() ? settings.eval_steps.has_value() : settings.eval_strategy != "no";
  if (settings.acts_on_evaluations() && (!evaluates_on_the_way || !settings.has_held_out_rows())) {
    throw InputError(
        "{} needs evaluations during the run; give eval_dataset_name or eval_split, and an eval_strategy of "
        "steps or epoch",
        settings.early_stopping_patience ? "early_stopping_patience" : "save_strategy best");
  }
  if (!settings.load_best_model_at_end || settings.save_strategy == "best") return;
  if (!settings.has_held_out_rows())
    throw InputError("load_best_model_at_end needs held-out rows; give eval_dataset_name or eval_split");
  const std::string strategy = !settings.eval_strategy.empty() ? settings.eval_strategy
                               : settings.eval_steps           ? "steps"
                                                               : "not given";
  if (strategy != settings.save_strategy || strategy == "no") {
    throw InputError(
        "load_best_model_at_end needs evaluations and saves that line up, but eval_strategy is {} and "
        "save_strategy is {}; set both to steps or both to epoch, or save_strategy to best",
        strategy, settings.save_strategy);
  }
  const double eval_steps = settings.eval_steps.value_or(settings.logging_steps);
  const double times = settings.save_steps / eval_steps;
  if (strategy == "steps" && ((eval_steps < 1) != (settings.save_steps < 1) ||
                              std::abs(times - std::round(times)) > 1e-12 * times)) {
    throw InputError(
        "load_best_model_at_end needs save_steps {} to be a multiple of eval_steps {}, with both counts or "
        "both fractions; use save_steps {}",
        settings.save_steps, eval_steps, eval_steps);
  }
}

void check_types(const Settings& settings, const GivenSettings& given) {
  if (settings.pure_bf16 && settings.dtype() != DType::bf16) {
    throw InputError("pure_bf16 (from {}) computes in bf16, but bf16 is false (from {}); drop one of them",
                     given.at("pure_bf16").origin, given.at("bf16").origin);
  }
  if (settings.bf16 == true && settings.fp16) {
    const char* name = settings.pure_bf16 ? "pure_bf16" : "bf16";
    throw InputError(
        "{} (from {}) and fp16 (from {}) are both set; keep one, and prefer bf16 where the device has it",
        name, given.at(name).origin, given.at("fp16").origin);
  }
  if (settings.pure_bf16 && settings.optim == "rmsprop") {
    throw InputError("pure_bf16 (from {}) does not work with optim rmsprop (from {}); use bf16, or AdamW",
                     given.at("pure_bf16").origin, given.at("optim").origin);
  }
  if (settings.load_in_4bit && settings.load_in_8bit) {
    throw InputError("load_in_4bit (from {}) and load_in_8bit (from {}) are both set; keep one",
                     given.at("load_in_4bit").origin, given.at("load_in_8bit").origin);
  }
}

}  // namespace

bool Settings::has_held_out_rows() const { return eval_split > 0 || !held_out_sets(*this).empty(); }

double Settings::initial_loss_scale() const {
  if (!fp16) return 1;
  return loss_scale > 0 ? loss_scale : std::ldexp(1.0, static_cast<int>(initial_scale_power));
}

Settings parse_settings(const GivenSettings& given) {
  const GivenSettings plain = without_notes(expand_settings(given));
  Settings settings;
  Refusals refusals;
  read_values(plain, settings, refusals);
  refusals.throw_if_any();
  if (settings.model_name_or_path.empty()) {
    throw InputError("model_name_or_path is missing; give a Hugging Face model folder or a name on the hub");
  }
  // transformers takes a truth value here too.
  std::string& resume = settings.resume_from_checkpoint;
  if (resume == "true" || resume == "True") resume = "latest";
  settings.starts_over = resume == "false" || resume == "False";
  if (settings.starts_over || resume == "None") resume.clear();
  if (!settings.device_memory.empty()) parse_bytes("device_memory", settings.device_memory);
  settings.activation_offloading = settings.activation_offloading && settings.gradient_checkpointing;
  follow_global_batch(settings);
  check_types(settings, plain);
  settle_objective(settings, plain);
  if (!settings.chat_template.empty() && !settings.chat_template_path.empty()) {
    throw InputError(
        "chat_template (from {}) and chat_template_path (from {}) both give a template; keep one",
        plain.at("chat_template").origin, plain.at("chat_template_path").origin);
  }
  check_evaluation(settings);
  check_best_model(settings);
  return settings;
}

}  // namespace troupe
