#include "actors/service/requests/ranking.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "config/number.hpp"
#include "config/objectives.hpp"
#include "config/setting_value.hpp"
#include "config/settings_notes.hpp"
#include "core/text_encoding.hpp"
#include "io/checksum.hpp"

namespace troupe::service {
namespace {

using SettingTexts = std::map<std::string, std::string>;

std::optional<double> metric_of(const JobRecord& job) {
  const MetricField* metric = find_metric(job.progress.criterion.metric);
  const HeldOutScores& scores = job.progress.scores;
  return metric != nullptr ? scores.metrics.*metric->field : scores.loss;
}

bool has_place(const JobRecord& job) {
  return job.progress.criterion.held_out && metric_of(job) &&
         (job.state == JobState::succeeded || !is_final(job.state));
}

// Equal values get equal text, such as 1e-4 and 0.0001. A long one is cut, and its checksum tells it apart.
std::string comparable_text(const std::string& name, const std::string& text) {
  constexpr size_t most_bytes = 200;
  constexpr size_t kept_bytes = 40;
  const Declaration* setting = find_declaration(name);
  if (setting != nullptr && setting->is_switch() && parse_truth(text))
    return *parse_truth(text) ? "true" : "false";
  const bool is_text = setting != nullptr && std::holds_alternative<std::string Settings::*>(setting->field);
  if (const std::optional<double> number = parse_number(text); number && !is_text)
    return fmt::format("{}", *number);
  if (text.size() <= most_bytes) return text;
  return fmt::format("{}... ({:.8})", text.substr(0, start_of_character(text, kept_bytes)),
                     checksum_text(checksum_of_text(text)));
}

// Leaves out the settings that only say where results go. A pending note is one like train_batch_size.
SettingTexts comparable_settings(const GivenSettings& given) {
  GivenSettings plain = without_notes(given);
  plain.merge(notes_in(given, NoteKind::pending));
  SettingTexts texts;
  for (const auto& [name, value] : plain) {
    const Declaration* setting = find_declaration(name);
    if (setting == nullptr || setting->group != "Output" || name == "save_dtype")
      texts[name] = comparable_text(name, value.text);
  }
  return texts;
}

// Nil stands for a default that depends on the job.
Json value_or_default(const SettingTexts& texts, const std::string& name) {
  if (texts.contains(name)) return texts.at(name);
  const Declaration* setting = find_declaration(name);
  const Settings defaults = defaults_for(texts.contains("objective") ? texts.at("objective") : "sft");
  const std::string text = setting != nullptr ? comparable_text(name, setting->text_in(defaults)) : "";
  return text.empty() ? Json() : Json(text);
}

std::vector<std::string> differing_settings(const std::vector<SettingTexts>& jobs) {
  std::set<std::string> given;
  for (const SettingTexts& texts : jobs) {
    for (const auto& entry : texts) given.insert(entry.first);
  }
  std::vector<std::string> names;
  for (const std::string& name : given) {
    const Json first = value_or_default(jobs.front(), name);
    if (std::ranges::any_of(
            jobs, [&](const SettingTexts& texts) { return value_or_default(texts, name) != first; }))
      names.push_back(name);
  }
  return names;
}

// The older job wins a tie.
Json ranking_of(std::vector<const JobRecord*> jobs,
                const std::function<GivenSettings(int64_t)>& settings_of) {
  const Criterion criterion = jobs.front()->progress.criterion;
  std::ranges::sort(jobs, {}, [&](const JobRecord* job) {
    return std::pair(criterion.greater_is_better ? -*metric_of(*job) : *metric_of(*job), job->id);
  });
  std::vector<SettingTexts> settings;
  settings.reserve(jobs.size());
  for (const JobRecord* job : jobs) settings.push_back(comparable_settings(settings_of(job->id)));
  const std::vector<std::string> differing = differing_settings(settings);

  Json entries = Json::array();
  Json best;
  for (size_t place = 0; place < jobs.size(); ++place) {
    const Json view = jobs[place]->view();
    Json entry;
    for (const char* field :
         {"job_id", "name", "owner", "state", "stopping", "output_dir", "eval_step", "eval_loss"})
      entry[field] = view.at(field);
    for (const MetricField& metric : metric_fields) entry[metric.key] = view.at(metric.key);
    entry["settings"] = Json::object();
    for (const std::string& name : differing)
      entry["settings"][name] = value_or_default(settings[place], name);
    entries.push_back(std::move(entry));
    if (best.is_null() && jobs[place]->state == JobState::succeeded) best = jobs[place]->id;
  }
  return {{"held_out", *criterion.held_out},
          {"metric", criterion.metric},
          {"greater_is_better", criterion.greater_is_better},
          {"best", best},
          {"jobs", std::move(entries)}};
}

}  // namespace

Criterion criterion_of(const Settings& settings, std::optional<std::string> held_out) {
  // The same rows give other figures under another objective, or with other rewards.
  if (held_out && settings.goal() != Goal::sft) {
    held_out = checksum_text(checksum_of_text(
        fmt::format("{} {} {} {} {}", *held_out, settings.objective, list_text(settings.reward_funcs),
                    settings.reward_model_name_or_path, list_text(settings.reward_weights))));
  }
  // DPO's loss depends on beta and loss_type, and GRPO's says nothing of the completions' worth.
  if (settings.metric_for_best_model.empty()) {
    if (settings.goal() == Goal::dpo) return {held_out, "eval_rewards/accuracies", true};
    if (settings.goal() == Goal::grpo) return {held_out, "eval_reward", true};
  }
  const std::string metric = settings.metric_for_best_model.empty() ? "loss" : settings.metric_for_best_model;
  return {held_out, "eval_" + metric, settings.greater_is_better.value_or(greater_is_better_for(metric))};
}

Json rank_jobs(const std::map<int64_t, JobRecord>& jobs,
               const std::function<GivenSettings(int64_t id)>& settings_of) {
  std::vector<std::vector<const JobRecord*>> groups;
  for (auto older = jobs.end(); older != jobs.begin();) {
    const JobRecord& job = (--older)->second;
    if (!has_place(job)) continue;
    const auto group = std::ranges::find_if(groups, [&](const std::vector<const JobRecord*>& others) {
      return others.front()->progress.criterion == job.progress.criterion;
    });
    (group != groups.end() ? *group : groups.emplace_back()).push_back(&job);
  }
  Json rankings = Json::array();
  for (const std::vector<const JobRecord*>& group : groups) {
    if (group.size() > 1) rankings.push_back(ranking_of(group, settings_of));
  }
  return rankings;
}

}  // namespace troupe::service
