#include "job/output/history.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "core/error.hpp"
#include "core/file.hpp"
#include "io/checksum.hpp"
#include "io/json_file.hpp"

namespace troupe {
namespace {

control::EvaluationDone evaluation_in(const Json& entry) {
  control::EvaluationDone evaluation{entry.at("step"), entry.at("eval_loss"), entry.at("eval_runtime")};
  constexpr std::string_view prefix = "eval_";
  NamedMetrics named;
  for (const auto& [key, value] : entry.items()) {
    if (key.starts_with(prefix) && key != "eval_loss" && key != "eval_runtime" && value.is_number())
      named[key.substr(prefix.size())] = value;
  }
  evaluation.metrics = metrics_from(named);
  return evaluation;
}

// A path need not be valid UTF-8, as JSON must.
Json as_text(const std::filesystem::path& path) {
  return Json::parse(Json(path.string()).dump(-1, ' ', false, Json::error_handler_t::replace));
}

constexpr int64_t entry_bytes = 256;
constexpr int64_t least_part_bytes = 64 << 10;

std::string part_name(size_t index) { return fmt::format("log-{:05}.jsonl", index); }

}  // namespace

History::Sums History::Sums::from(const Json& json) {
  Sums sums{json.at("steps"), json.at("tokens"), json.at("seconds"), json.at("loss")};
  if (json.contains("aux_loss")) sums.aux_loss = json["aux_loss"].get<double>();
  if (json.contains("expert_load")) json["expert_load"].get_to(sums.expert_load);
  if (json.contains("metrics")) json["metrics"].get_to(sums.metrics);
  return sums;
}

Json History::Sums::json() const {
  Json sums{{"steps", steps}, {"tokens", tokens}, {"seconds", seconds}, {"loss", loss}};
  if (aux_loss) sums["aux_loss"] = *aux_loss;
  if (!expert_load.empty()) sums["expert_load"] = expert_load;
  if (!metrics.empty()) sums["metrics"] = metrics;
  return sums;
}

void History::Sums::add(const control::StepDone& step) {
  ++steps;
  tokens += step.tokens;
  seconds += step.seconds;
  loss += step.loss;
  if (step.aux_loss) aux_loss = aux_loss.value_or(0) + *step.aux_loss;
  for (const auto& [block, load] : step.expert_load) expert_load[block] += load;
  for (const auto& [name, value] : step.metrics) {
    if (std::isfinite(value)) metrics[name] = {metrics[name].first + value, metrics[name].second + 1};
  }
}

int64_t History::expected_bytes(const StepSchedule& schedule) {
  return entry_bytes * (schedule.log_entries() + 16);
}

// The newest entries are in both the manifest or a part, and trainer_state.json.
int64_t History::expected_bytes_in_checkpoint(const StepSchedule& schedule) {
  const int64_t whole = expected_bytes(schedule);
  return 2 * std::min(whole, least_part_bytes + whole / std::max<int64_t>(schedule.saves(), 1));
}

bool History::take_up(const std::string& state, const std::filesystem::path& checkpoint) {
  try {
    return restore(Json::parse(state), checkpoint);
  } catch (const Json::exception& error) {
    throw InputError("the history in {} is damaged: {}; use another checkpoint", checkpoint.string(),
                     error.what());
  }
}

bool History::restore(const Json& state, const std::filesystem::path& checkpoint) {
  sums_ = Sums::from(state.at("sums"));
  since_entry_ = Sums::from(state.at("sums_since_entry"));
  const Json checksums = state.value("log_parts", Json::array());
  for (size_t index = 0; index < checksums.size(); ++index) {
    const std::filesystem::path file = checkpoint / part_name(index);
    const std::string text = is_file(file) ? read_file(file) : "";
    if (checksums[index] != checksum_text(checksum_of_text(text))) continue;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      if (!parse_json_or_null(line).is_object())
        throw InputError("{} holds a line that is no entry of a log; use another checkpoint", file.string());
      entries_.push_back(line);
    }
    parts_.push_back({entries_.size(), checksums[index]});
  }
  const bool is_whole = parts_.size() == checksums.size();
  if (!is_whole) parts_.clear();
  for (const Json& entry : state.at("log_history")) entries_.push_back(entry.dump());

  forgotten_evaluations_ = state.value("forgotten_evaluations", 0);
  int64_t evaluations = 0;
  for (const std::string& entry : entries_) {
    if (entry.find(R"("eval_loss":)") != std::string::npos && ++evaluations > forgotten_evaluations_)
      evaluations_.push_back(evaluation_in(Json::parse(entry)));
  }
  if (state.contains("best")) {
    const Json& best = state["best"];
    best_ = {best.at("step"), best.at("metric"), best.at("checkpoint").get<std::string>()};
  }
  return is_whole;
}

void History::forget_evaluations() {
  forgotten_evaluations_ += std::ssize(std::exchange(evaluations_, {}));
  best_.reset();
}

std::optional<LoggedStep> History::add(const control::StepDone& step) {
  sums_.add(step);
  since_entry_.add(step);
  if (!schedule_.logs_after(step.step)) return std::nullopt;
  const Sums covered = std::exchange(since_entry_, {});
  const auto steps = static_cast<double>(covered.steps);
  LoggedStep logged{step, covered.loss / steps, static_cast<double>(covered.tokens) / covered.seconds};
  if (covered.aux_loss) logged.aux_loss = *covered.aux_loss / steps;
  for (const auto& [block, load] : covered.expert_load) logged.expert_load[block] = load / steps;
  for (const auto& [name, sum] : covered.metrics)
    logged.metrics[name] = sum.first / static_cast<double>(sum.second);
  Json entry = entry_at(step.step, {{"loss", logged.loss},
                                    {"grad_norm", step.grad_norm},
                                    {"learning_rate", step.learning_rate},
                                    {"num_tokens", sums_.tokens},
                                    {"elapsed_seconds", sums_.seconds}});
  if (with_loss_scale_) entry["loss_scale"] = step.loss_scale;
  if (logged.aux_loss) entry["aux_loss"] = *logged.aux_loss;
  // Each is a number of its own, so that every tracker draws it.
  for (const auto& [block, load] : logged.expert_load) entry[fmt::format("expert_load/{}", block)] = load;
  // A reward function may log any name.
  for (const auto& [name, mean] : logged.metrics) {
    if (!name.starts_with("eval_")) entry.emplace(name, mean);
  }
  entries_.push_back(entry.dump());
  return logged;
}

void History::add(const control::EvaluationDone& evaluation) {
  Json entry = entry_at(evaluation.step, {{"eval_loss", evaluation.loss}});
  for (const MetricField& metric : metric_fields) {
    if (const std::optional<double> value = evaluation.metrics.*metric.field) entry[metric.key] = *value;
  }
  for (const auto& [name, value] : evaluation.metrics.others) entry.emplace("eval_" + name, value);
  entry["eval_runtime"] = evaluation.seconds;
  entries_.push_back(entry.dump());
  evaluations_.push_back(evaluation);
}

// transformers refuses a state with top-level keys of ours, so they go in this entry.
void History::close() {
  Json memory = Json::array();
  for (const control::Ready& rank : memory_) {
    memory.push_back({{"weights", rank.weights},
                      {"gradients", rank.gradients},
                      {"optimizer", rank.optimizer},
                      {"slots", rank.buffers},
                      {"activations", rank.activations},
                      {"offloaded", rank.offloaded}});
  }
  entries_.push_back(entry_at(sums_.steps, {{"train_loss", result({}).train_loss},
                                            {"train_runtime", sums_.seconds},
                                            {"num_tokens", sums_.tokens},
                                            {"global_batch_size", schedule_.global_batch()},
                                            {"rank_memory", memory}})
                         .dump());
}

bool History::continues(const std::string& earlier) const {
  const Json start = Json::parse(earlier).at("log_history");
  return start.size() <= entries_.size() &&
         std::equal(start.begin(), start.end(), entries_.begin(),
                    [](const Json& theirs, const std::string& ours) { return theirs.dump() == ours; });
}

bool History::ends_with_evaluation() const {
  return !evaluations_.empty() && evaluations_.back().step == sums_.steps;
}

JobResult History::result(const std::filesystem::path& output_dir, bool is_of_best) const {
  JobResult result{output_dir, sums_.steps, sums_.tokens, sums_.seconds,
                   sums_.loss / static_cast<double>(sums_.steps)};
  result.best = best_;
  const int64_t step = is_of_best && best_ ? best_->step : sums_.steps;
  const auto evaluation =
      std::find_if(evaluations_.rbegin(), evaluations_.rend(),
                   [&](const control::EvaluationDone& each) { return each.step == step; });
  if (evaluation == evaluations_.rend()) return result;
  result.eval_loss = evaluation->loss;
  result.metrics = evaluation->metrics;
  if (!evaluation->class_counts.empty())
    result.class_scores = score_predictions(evaluation->class_counts).classes;
  return result;
}

std::string History::lines_of(size_t first, size_t end) const {
  std::string lines;
  for (size_t index = first; index < end; ++index) lines.append(entries_[index]) += '\n';
  return lines;
}

std::string History::save(const std::filesystem::path& checkpoint, const std::filesystem::path& previous) {
  write(checkpoint, entries_in_parts());
  Json checksums = Json::array();
  for (size_t index = 0; index < parts_.size(); ++index) {
    std::error_code no_link;
    std::filesystem::create_hard_link(previous / part_name(index), checkpoint / part_name(index), no_link);
    if (no_link)
      write_file(checkpoint / part_name(index),
                 lines_of(index > 0 ? parts_[index - 1].end : 0, parts_[index].end));
    checksums.push_back(parts_[index].checksum);
  }
  if (const std::string lines = lines_of(entries_in_parts(), entries_.size());
      std::ssize(lines) >= least_part_bytes) {
    write_file(checkpoint / part_name(parts_.size()), lines);
    checksums.push_back(
        parts_.emplace_back(Part{entries_.size(), checksum_text(checksum_of_text(lines))}).checksum);
  }

  Json state{{"sums", sums_.json()},
             {"sums_since_entry", since_entry_.json()},
             {"log_parts", checksums},
             {"log_history", log(entries_in_parts())},
             {"forgotten_evaluations", forgotten_evaluations_}};
  if (best_)
    state["best"] = {{"step", best_->step}, {"metric", best_->metric}, {"checkpoint", as_text(best_->path)}};
  return state.dump();
}

void History::write(const std::filesystem::path& folder, size_t first_entry) const {
  write_json(folder / "trainer_state.json",
             {{"global_step", sums_.steps},
              {"max_steps", schedule_.steps()},
              {"epoch", schedule_.epochs_after(sums_.steps)},
              {"best_metric", best_ ? Json(best_->metric) : Json()},
              {"best_global_step", best_ ? Json(best_->step) : Json()},
              {"best_model_checkpoint", best_ ? as_text(best_->shown) : Json()},
              {"log_history", log(first_entry)}});
}

Json History::entry_at(int64_t step, const Json& fields) const {
  Json entry = {{"step", step}, {"epoch", schedule_.epochs_after(step)}};
  entry.update(fields);
  return entry;
}

Json History::log(size_t first_entry) const {
  Json entries = Json::array();
  for (size_t index = first_entry; index < entries_.size(); ++index)
    entries.push_back(Json::parse(entries_[index]));
  return entries;
}

}  // namespace troupe
