#include "job/output/job_files.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "config/declarations.hpp"
#include "core/file.hpp"
#include "core/overloaded.hpp"
#include "io/input_file.hpp"
#include "job/output/checkpoint_store.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view authorship =
    "Written by troupe. The next job in this folder replaces it, unless you delete this line.";

// JSON is YAML too.
std::string as_yaml(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

bool is_about_one_start(std::string_view name, const Settings& settings) {
  if (name == "resume_from_checkpoint")
    return settings.resume_from_checkpoint.empty() || settings.resume_from_checkpoint == "latest" ||
           CheckpointStore::continues_in_place(settings);
  return name == "overwrite_output_dir" || name == "machine_rank";
}

std::string model_card(const Settings& settings, const JobResult& result,
                       const std::string& base_quantisation) {
  const bool classifies = !result.class_names.empty();
  std::string card = fmt::format("---\nlibrary_name: {}\npipeline_tag: {}\ntags: [troupe{}]\n",
                                 settings.trains_adapter() ? "peft" : "transformers",
                                 classifies ? "text-classification" : "text-generation",
                                 settings.trains_adapter() ? ", lora" : "");
  // The hub refuses a card whose base_model is a path.
  if (!is_present(settings.model_name_or_path))
    card += fmt::format("base_model: {}\n", as_yaml(settings.model_name_or_path));
  card += fmt::format(
      "---\n<!-- {} -->\n\n# A fine-tuned {}\n\nIt was trained with troupe, and `{}` has the settings.\n\n| "
      "Result | Value "
      "|\n|---|--:|\n",
      authorship, settings.trains_adapter() ? "LoRA adapter" : "model", job_file_name);
  card += fmt::format("| Steps | {} |\n| Tokens | {} |\n| Mean training loss | {:.4f} |\n", result.steps,
                      result.tokens, result.train_loss);
  if (!base_quantisation.empty())
    card += fmt::format("| Quantisation of the base | {} |\n", base_quantisation);
  if (settings.load_best_model_at_end && result.best)
    card += fmt::format("| Step of this model | {} |\n", result.best->step);
  if (result.eval_loss) card += fmt::format("| Held-out loss | {:.4f} |\n", *result.eval_loss);
  for (const MetricField& metric : metric_fields) {
    if (const std::optional<double> value = result.metrics.*metric.field)
      card += fmt::format("| Held-out {} | {:.4f} |\n", metric.title, *value);
  }
  return card;
}

}  // namespace

bool is_users_own(const fs::path& file) {
  if (!is_present(file)) return false;
  return !is_file(file) || fs::file_size(file) > largest_input_file ||
         read_file(file).find(authorship) == std::string::npos;
}

std::string job_file_text(const JobSetup& setup) {
  std::string text = fmt::format("# {}\n", authorship);
  for (const Declaration& setting : declarations()) {
    if (!setup.given.contains(std::string(setting.name)) || is_about_one_start(setting.name, setup.settings))
      continue;
    const std::string value = std::visit(
        Overloaded{[&](std::string Settings::*field) { return as_yaml(setup.settings.*field); },
                   [&](std::vector<std::string> Settings::*field) { return as_yaml(setup.settings.*field); },
                   [&](auto /*field*/) { return setting.text_in(setup.settings); }},
        setting.field);
    text += fmt::format("{}: {}\n", setting.name, value);
  }
  return text;
}

void write_job_files(const JobSetup& setup, const JobResult& result, const std::string& base_quantisation,
                     const fs::path& staging, const fs::path& output) {
  for (const auto& [name, text] : {std::pair{job_file_name, job_file_text(setup)},
                                   {"README.md", model_card(setup.settings, result, base_quantisation)}}) {
    if (!is_users_own(output / name)) write_file(staging / name, text);
  }
}

}  // namespace troupe
