#include "job/output/best_model.hpp"

#include <spdlog/logger.h>

#include <algorithm>
#include <cmath>

#include "io/checkpoint/piece_files.hpp"
#include "io/checkpoint/weight_copy.hpp"

namespace troupe {
namespace {

// The settings of the other objectives have been checked by themselves.
void check_metric(const std::string& name, const Settings& settings, const RowNeeds& needs) {
  if (name == "loss" || settings.goal() != Goal::sft) return;
  if (needs.classes == 0)
    throw InputError("metric_for_best_model is {}, which only a classifier has; use loss", name);
  const Metrics blank = metrics_of(needs.problem, std::vector<double>(needs.prediction_tallies()));
  std::string measured = "loss";
  for (const MetricField& metric : metric_fields) {
    if (!(blank.*metric.field)) continue;
    if (metric.name() == name) return;
    measured += fmt::format(", {}", metric.name());
  }
  throw InputError("metric_for_best_model is {}, but the problem_type is {}; use one of {}", name,
                   name_of(needs.problem), measured);
}

}  // namespace

namespace fs = std::filesystem;

BestModel::BestModel(const PreparedJob& job, fs::path output, std::vector<std::string> lineage,
                     JobObserver& observer)
    : settings_(job.setup().settings),
      schedule_(job.schedule()),
      output_(std::move(output)),
      lineage_(std::move(lineage)),
      observer_(observer),
      metric_(!settings_.metric_for_best_model.empty() ? settings_.metric_for_best_model
              : settings_.goal() == Goal::grpo         ? "reward"
                                                       : "loss"),
      greater_is_better_(settings_.greater_is_better.value_or(greater_is_better_for(metric_))) {
  check_metric(metric_, settings_, job.inputs().needs);
  if (settings_.load_best_model_at_end && settings_.save_strategy != "best") check_schedule();
}

// Both rhythms are regular, so the first two saves speak for all.
void BestModel::check_schedule() const {
  if (!schedule_.evaluates_after(schedule_.steps())) {
    throw InputError(
        "load_best_model_at_end needs evaluations; give eval_dataset_name or eval_split, and an "
        "eval_strategy of steps or epoch");
  }
  if (!schedule_.saves_after(schedule_.steps()))
    throw InputError("load_best_model_at_end needs checkpoints; set save_strategy to steps or epoch");
  for (int64_t step = schedule_.first_step(), saves = 0; step < schedule_.steps() && saves < 2; ++step) {
    if (!schedule_.saves_after(step)) continue;
    ++saves;
    if (schedule_.evaluates_after(step)) continue;
    throw InputError(
        "load_best_model_at_end needs an evaluation at each checkpoint, but step {} is saved without one; "
        "give eval_strategy and save_strategy the same value, and make save_steps a multiple of eval_steps",
        step);
  }
}

std::optional<double> BestModel::metric_in(const control::EvaluationDone& evaluation) const {
  const MetricField* metric = find_metric(metric_);
  return metric != nullptr ? evaluation.metrics.*metric->field : evaluation.loss;
}

BestCheckpoint BestModel::candidate(const control::EvaluationDone& evaluation, fs::path path) const {
  fs::path shown = settings_.output_dir / path;
  return {evaluation.step, metric_in(evaluation).value(), std::move(path), std::move(shown)};
}

void BestModel::take_up(History& history, const std::optional<Checkpoint>& resumed) {
  resumed_step_ = history.steps_done();
  resumed_path_ = resumed ? resumed->path : fs::path();
  const std::optional<BestCheckpoint> recorded = history.best();
  history.set_best(std::nullopt);
  std::vector<BestCheckpoint> candidates;
  for (const control::EvaluationDone& evaluation : history.evaluations()) {
    const bool is_recorded = recorded && recorded->step == evaluation.step;
    const bool was_saved = may_be_saved(evaluation.step);
    if (!metric_in(evaluation) || !(is_recorded || was_saved)) continue;
    // A name is that of a folder beside the checkpoint that records it.
    const fs::path name = is_recorded ? recorded->path : fs::path(CheckpointStore::name_for(evaluation.step));
    candidates.push_back(
        candidate(evaluation, evaluation.step == resumed_step_
                                  ? resumed_path_
                                  : (resumed_path_ / "").parent_path().parent_path() / name));
  }
  // Its evaluation may have been in a part of the log that is lost.
  if (recorded &&
      std::ranges::count(history.evaluations(), recorded->step, &control::EvaluationDone::step) == 0) {
    const fs::path path = (resumed_path_ / "").parent_path().parent_path() / recorded->path;
    candidates.insert(candidates.begin(),
                      {recorded->step, recorded->metric, path, settings_.output_dir / path});
  }
  std::ranges::stable_sort(
      candidates, [&](double metric, double than) { return is_better(metric, than); },
      &BestCheckpoint::metric);
  for (const BestCheckpoint& each : candidates) {
    try {
      if (each.step != resumed_step_) open(each, history);
      return history.set_best(each);
    } catch (const InputError& error) {
      if (recorded && recorded->step == each.step)
        observer_.log().warn("the best checkpoint so far is lost, so another takes its place: {}",
                             error.what());
    }
  }
}

// A checkpoint that only a stop has made does not count, so that stopping never changes the result.
bool BestModel::may_be_saved(int64_t step) const {
  return step > 0 && (schedule_.saves_after(step) || settings_.saves_each_best());
}

bool BestModel::beats_best(const History& history, const control::EvaluationDone& evaluation) const {
  const std::optional<double> metric = metric_in(evaluation);
  return metric && (!history.best() || is_better(*metric, history.best()->metric));
}

control::AfterEvaluation BestModel::consider(History& history,
                                             const control::EvaluationDone& evaluation) const {
  const bool is_best = may_be_saved(evaluation.step) && beats_best(history, evaluation);
  if (is_best) {
    history.set_best(candidate(evaluation, evaluation.step == resumed_step_
                                               ? resumed_path_
                                               : fs::path(CheckpointStore::name_for(evaluation.step))));
  }
  return {.saves = is_best && settings_.saves_each_best() && !schedule_.saves_after(evaluation.step),
          .stops = is_out_of_patience(history)};
}

// As in transformers, an improvement within the threshold does not count, but raises the bar.
bool BestModel::is_out_of_patience(const History& history) const {
  if (!settings_.early_stopping_patience || !history.ends_with_evaluation()) return false;
  std::optional<double> best;
  int64_t misses = 0;
  for (const control::EvaluationDone& evaluation : history.evaluations()) {
    const std::optional<double> metric = metric_in(evaluation);
    if (!metric || evaluation.step == 0) continue;
    const bool improves = !best || is_better(*metric, *best);
    misses = improves && (!best || std::abs(*metric - *best) > settings_.early_stopping_threshold)
                 ? 0
                 : misses + 1;
    if (improves) best = metric;
  }
  return misses >= *settings_.early_stopping_patience;
}

Manifest BestModel::open(const BestCheckpoint& best, const History& history) const {
  const fs::path folder = output_ / best.path;
  // The checkpoint that the job resumed from may have given any path.
  if (best.path.has_parent_path() || best.path == "..") observer_.on_reaching(folder);
  try {
    Manifest manifest = Manifest::read(folder);
    if (manifest.cursor.step != best.step || !manifest.belongs_to(lineage_) ||
        (manifest.is_of_format_1() && !history.continues(manifest.history)))
      throw InputError("{} is now of another run", best.shown.string());
    if (manifest.only_model) TensorFiles{folder};
    PieceReader(folder, manifest.pieces).verify([&](int64_t done, int64_t total) {
      observer_.on_transfer("Checking " + CheckpointStore::name_for(best.step), done, total);
    });
    return manifest;
  } catch (const RunError& unreadable) {
    throw InputError("{}", unreadable.what());
  }
}

void BestModel::load_into(const fs::path& model, History& history) const {
  if (!settings_.load_best_model_at_end) return;
  // A job that was ended early may be at its best, off the schedule.
  if (history.ends_with_evaluation() && beats_best(history, history.evaluations().back()))
    history.set_best(
        candidate(history.evaluations().back(), CheckpointStore::name_for(history.steps_done())));
  const std::optional<BestCheckpoint>& best = history.best();
  if (!best)
    return observer_.log().warn("no checkpoint has an evaluation, so the model is that of the last step");
  try {
    if (best->step != history.steps_done()) copy_weights(output_ / best->path, open(*best, history), model);
  } catch (const InputError& error) {
    throw RunError("cannot load the best checkpoint: {}", error.what());
  }
  observer_.log().info("The model is that of step {}, which had the best eval_{}, {:.4f}", best->step,
                       metric_, best->metric);
}

}  // namespace troupe
