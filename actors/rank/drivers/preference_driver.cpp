#include "actors/rank/drivers/preference_driver.hpp"

#include <cmath>

namespace troupe {
namespace {

bool has_mismatched_rows(const kernel::PreferenceRule& rule) {
  return rule.weight_of(kernel::Preference::kto) != 0;
}

bool has_baseline(const kernel::PreferenceRule& rule) {
  return has_mismatched_rows(rule) || rule.weight_of(kernel::Preference::kto_pair) != 0;
}

}  // namespace

PreferenceDriver::PreferenceDriver(DriverContext given, std::function<void()> on_references)
    : StagedDriver(std::move(given)),
      rule_(preference_rule_of(context().settings)),
      on_references_(std::move(on_references)),
      references_(context().assignment.resumption.references) {
  const RowOrder& order = context().order;
  for (const int64_t row : order.eval_rows()) {
    for (int64_t side = 0; side < order.sides(); ++side)
      longest_held_out_ =
          std::max<int64_t>(longest_held_out_, order.eval_store().size(row * order.sides() + side).tokens);
  }
  if (context().settings.has_reference()) find_unscored();
}

// Rows are scored in the micro-batches in which they are first trained on, so step 1 has no margin at all.
void PreferenceDriver::find_unscored() {
  RowOrder& order = context().order;
  const StepSchedule& schedule = context().schedule;
  const bool mismatches = has_mismatched_rows(rule_);
  references_.training.resize(2 * order.train_store().rows() / order.sides(), NAN);
  references_.held_out.resize(order.eval_rows().empty() ? 0 : 2 * order.eval_store().rows() / order.sides(),
                              NAN);
  const auto add = [&](bool held_out, std::vector<int64_t> rows) {
    const std::vector<float>& table = held_out ? references_.held_out : references_.training;
    std::erase_if(rows, [&](int64_t row) { return !std::isnan(table[2 * row + (mismatches ? 1 : 0)]); });
    if (rows.empty()) return;
    rows_to_score_ += std::ssize(rows);
    unscored_.push_back({held_out, rows});
    if (mismatches) unscored_.push_back({held_out, rows, true});
  };

  const int64_t first = context().assignment.resumption.step + 1;
  const bool repeats = context().settings.train_sampling_strategy != "random";
  const int64_t last =
      std::min(schedule.steps(), repeats ? first + 2 * schedule.steps_per_epoch() : INT64_MAX);
  std::vector<bool> is_met(references_.training.size() / 2);
  for (int64_t step = first, unmet = order.train_row_count(); step <= last && unmet > 0; ++step) {
    std::vector<int64_t> rows =
        order.documents_at(schedule.epoch_of(step), schedule.training_batch(step).rows);
    std::erase_if(rows, [&](int64_t row) { return is_met[row]; });
    for (const int64_t row : rows) is_met[row] = true;
    unmet -= std::ssize(rows);
    add(false, std::move(rows));
  }
  const Range all{0, std::ssize(order.eval_rows())};
  const int64_t part = held_out_part();
  for (Range next{0, part}; next.begin < all.end; next = next.shifted(part)) {
    const std::span<const int64_t> rows = slice(order.eval_rows(), next.within(all));
    add(true, {rows.begin(), rows.end()});
  }
}

// A baseline is taken over a global batch of rows, on any number of ranks.
int64_t PreferenceDriver::held_out_part() const {
  return has_baseline(rule_) ? context().schedule.global_batch() : context().held_out_part();
}

Command PreferenceDriver::command_for(Command command, std::vector<Document> documents, bool held_out) const {
  if (held_out) command.longest_of_all = longest_held_out_;
  return context().command_for(std::move(command), std::move(documents), context().order.sides(), held_out);
}

std::optional<StagedDriver::Stage> PreferenceDriver::prepare() {
  if (unscored_.empty()) return std::nullopt;
  const Unscored next = std::move(unscored_.front());
  unscored_.pop_front();
  const auto rows = std::make_shared<const PreferenceRows>(context(), next.held_out, next.rows, 0);
  const Command forward{.work = Command::Work::forward,
                        .step = context().assignment.resumption.step + 1,
                        .prepares_step = true};
  return Stage{command_for(forward, next.mismatched ? rows->mismatched() : rows->documents(), next.held_out),
               [this, rows, mismatched = next.mismatched](std::span<const double> results) {
                 rows->note_references(results, mismatched, references_);
                 if (mismatched != has_mismatched_rows(rule_)) return std::nullopt;
                 context().report(control::ReferenceProgress{rows_scored_ += rows->count(), rows_to_score_});
                 if (is_preparing()) return std::nullopt;
                 context().report(references_);
                 on_references_();
                 return std::nullopt;
               }};
}

void PreferenceDriver::take_up(bool held_out, std::vector<int64_t> rows, int64_t step) {
  part_ = std::make_shared<PreferenceRows>(context(), held_out, std::move(rows), step);
  part_->set_facts(references_, sums_->totals);
  baseline_ = has_baseline(rule_) ? Baseline::wanted : Baseline::known;
}

std::optional<StagedDriver::Stage> PreferenceDriver::train(const Command& step) {
  if (!part_) {
    std::vector<int64_t> rows = context().order.documents_at(step.epoch, step.batch.rows);
    sums_ = std::make_shared<Sums>(Sums{PreferenceRows::totals_of(context(), false, rows)});
    take_up(false, std::move(rows), step.step);
  }
  return advance(step, true);
}

std::optional<StagedDriver::Stage> PreferenceDriver::evaluate(const Command& evaluation) {
  const std::span<const int64_t> all = context().order.eval_rows();
  if (!part_) {
    if (rows_evaluated_ == std::ssize(all)) rows_evaluated_ = 0;
    if (rows_evaluated_ == 0)
      sums_ = std::make_shared<Sums>(Sums{PreferenceRows::totals_of(context(), true, all)});
    const std::span<const int64_t> rows =
        slice(all, Range{0, held_out_part()}.shifted(rows_evaluated_).within({0, std::ssize(all)}));
    rows_evaluated_ += std::ssize(rows);
    take_up(true, {rows.begin(), rows.end()}, evaluation.step);
  }
  return advance(evaluation, rows_evaluated_ == std::ssize(all));
}

// A baseline is a mean over all of the rows, so it takes a pass of its own before the first backward pass.
std::optional<StagedDriver::Stage> PreferenceDriver::advance(const Command& task, bool is_last_part) {
  const bool held_out = task.evaluates();
  if (baseline_ == Baseline::awaited) return std::nullopt;
  if (baseline_ == Baseline::wanted) {
    baseline_ = Baseline::awaited;
    const bool mismatches = has_mismatched_rows(rule_);
    const Command forward{.work = Command::Work::forward, .step = task.step, .prepares_step = !held_out};
    return Stage{command_for(forward, mismatches ? part_->mismatched() : part_->documents(), held_out),
                 [this, mismatches](std::span<const double> results) {
                   mismatches ? part_->set_kto_baseline(results, references_)
                              : part_->set_pair_baselines(results, sums_->totals);
                   baseline_ = Baseline::known;
                   return std::nullopt;
                 }};
  }
  const std::shared_ptr<const PreferenceRows> rows = std::exchange(part_, nullptr);
  const Command command = command_for(task, rows->documents(), held_out);
  return Stage{command,
               [rows, sums = sums_, is_last_part, tokens = command.given->totals().tokens](
                   std::span<const double> results) -> std::optional<Figures> {
                 rows->add_metrics(results, sums->metrics);
                 sums->loss += loss_in(results);
                 if (!is_last_part) return std::nullopt;
                 NamedMetrics metrics = sums->metrics.values();
                 if (metrics.contains("rewards/chosen") && metrics.contains("rewards/rejected"))
                   metrics["rewards/margins"] = metrics["rewards/chosen"] - metrics["rewards/rejected"];
                 return Figures{std::move(metrics), tokens, sums->loss};
               },
               is_last_part};
}

}  // namespace troupe
