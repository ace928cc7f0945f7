#include "actors/rank/drivers/preference_rows.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "io/json_file.hpp"

namespace troupe {
namespace {

double result_of(std::span<const double> results, int64_t document, PreferenceResult column) {
  return results[document * result_width + column];
}

Json note_of(const TokenStore& store, int64_t row) {
  const std::string note = store.read_note(row);
  return note.empty() ? Json::object() : Json::parse(note);
}

double sigmoid_slope(double x) {
  const double small = std::exp(-std::abs(x));
  return small / ((1 + small) * (1 + small));
}

}  // namespace

PreferenceRows::PreferenceRows(const DriverContext& context, bool held_out, std::vector<int64_t> rows,
                               int64_t step)
    : context_(context),
      held_out_(held_out),
      rows_(std::move(rows)),
      sides_(context.order.sides()),
      noise_(RandomKey(context.settings.seed)[step]),
      facts_(rows_.size() * sides_) {
  for (int64_t index = 0; index < std::ssize(facts_); ++index) {
    const RowSize size = context.store(held_out).size(rows_[index / sides_] * sides_ + index % sides_);
    facts_[index].targets = static_cast<float>(size.targets);
  }
}

PreferenceRows::Totals PreferenceRows::totals_of(const DriverContext& context, bool held_out,
                                                 std::span<const int64_t> rows) {
  Totals totals{std::ssize(rows)};
  for (const int64_t row : rows)
    totals.chosen_targets += context.store(held_out).size(row * context.order.sides()).targets;
  return totals;
}

Document PreferenceRows::document_of(DriverContext::Answered answered, int64_t row, int64_t side) const {
  const RowNeeds& needs = context_.plan.evaluation.tape.needs;
  Range targets{answered.prompt - 1, std::ssize(answered.ids) - 1};
  if (needs.classes > 0) targets = Range{0, 1}.shifted(scored_position(needs.rows, answered.ids));
  return {.ids = std::move(answered.ids),
          .targets = targets,
          .prompt = answered.prompt - 1,
          .repeats_prompt = side == 1 && sides_ == 2,
          .prompt_key = noise_[row][2],
          .key = noise_[row][side],
          .facts = PreferenceFacts().numbers()};
}

std::vector<Document> PreferenceRows::documents() const {
  std::vector<Document> all;
  all.reserve(facts_.size());
  for (const int64_t row : rows_) {
    for (int64_t side = 0; side < sides_; ++side) {
      all.push_back(document_of(context_.read(held_out_, row * sides_ + side), row, side));
      all.back().facts = facts_[all.size() - 1].numbers();
    }
  }
  return all;
}

std::vector<Document> PreferenceRows::mismatched() const {
  std::vector<Document> all;
  all.reserve(rows_.size());
  for (const int64_t row : rows_) {
    const int64_t neighbour = context_.order.neighbour_of(row, held_out_, context_.schedule.global_batch());
    DriverContext::Answered joined{context_.prompt_of(held_out_, row)};
    joined.prompt = std::ssize(joined.ids);
    const DriverContext::Answered other = context_.read(held_out_, neighbour);
    std::ranges::copy(other.answer(), std::back_inserter(joined.ids));
    for (const Json& id : note_of(context_.store(held_out_), neighbour).value("rest", Json::array()))
      joined.ids.push_back(id);
    joined.ids.resize(std::min(std::ssize(joined.ids), context_.plan.evaluation.tape.capacity.longest));
    all.push_back(document_of(std::move(joined), row, 1));
  }
  return all;
}

void PreferenceRows::note_references(std::span<const double> results, bool of_mismatched,
                                     control::References& all) const {
  std::vector<float>& table = held_out_ ? all.held_out : all.training;
  for (int64_t index = 0; index < std::ssize(facts_); ++index)
    table[reference_of(index) + (of_mismatched ? 1 : 0)] =
        static_cast<float>(result_of(results, index, result_sum));
}

void PreferenceRows::set_facts(const control::References& references, Totals totals) {
  const Settings& settings = context_.settings;
  for (int64_t index = 0; index < std::ssize(facts_); ++index) {
    PreferenceFacts& facts = facts_[index];
    const Json note = note_of(context_.store(held_out_), rows_[index / sides_] * sides_ + index % sides_);
    const bool is_desirable = note.value("label", index % sides_ == 0);
    const double weight = sides_ == 2    ? 1
                          : is_desirable ? settings.desirable_weight
                                         : settings.undesirable_weight;
    if (settings.has_reference()) facts.reference = own(references)[reference_of(index)];
    facts.share = static_cast<float>(weight / static_cast<double>(totals.rows));
    facts.token_share = 1 / static_cast<float>(std::max<int64_t>(totals.chosen_targets, 1));
    facts.margin = note.value("margin", 0.0F);
    facts.desirable = is_desirable ? 1 : 0;
  }
}

double PreferenceRows::log_ratio(std::span<const double> results, int64_t document) const {
  return double{static_cast<float>(result_of(results, document, result_sum))} - facts_[document].reference;
}

void PreferenceRows::set_kto_baseline(std::span<const double> results,
                                      const control::References& references) {
  double sum = 0;
  for (int64_t index = 0; index < count(); ++index)
    sum += double{static_cast<float>(result_of(results, index, result_sum))} -
           own(references)[reference_of(index) + 1];
  for (PreferenceFacts& facts : facts_)
    facts.baseline = static_cast<float>(std::max(sum / static_cast<double>(count()), 0.0));
}

// Each side's baseline is the other side's mean, and unlike KTO's it has a gradient.
void PreferenceRows::set_pair_baselines(std::span<const double> results, Totals totals) {
  const double beta = context_.settings.beta.value();
  const double weight = preference_rule_of(context_.settings).weight_of(kernel::Preference::kto_pair);
  const auto pairs = static_cast<double>(count());
  for (const int64_t side : {0, 1}) {
    double mean = 0;
    for (int64_t pair = 0; pair < count(); ++pair) mean += log_ratio(results, 2 * pair + 1 - side) / pairs;
    if (mean <= 0) continue;
    double slope = 0;
    for (int64_t pair = 0; pair < count(); ++pair)
      slope += weight * beta * sigmoid_slope(beta * (log_ratio(results, 2 * pair + side) - mean)) /
               static_cast<double>(2 * totals.rows);
    for (int64_t pair = 0; pair < count(); ++pair) {
      facts_[2 * pair + side].baseline = static_cast<float>(mean);
      facts_[2 * pair + 1 - side].gain = static_cast<float>((side == 0 ? -slope : slope) / pairs);
    }
  }
}

void PreferenceRows::add_reward_metrics(std::span<const double> results, MetricTotals& metrics) const {
  for (int64_t index = 0; index < std::ssize(facts_); ++index) {
    const double score = result_of(results, index, result_sum);
    metrics.add_mean("mean_reward", score);
    metrics.add_least("min_reward", score);
    metrics.add_greatest("max_reward", score);
    if (index % 2 == 0) continue;
    const double margin = result_of(results, index - 1, result_sum) - score;
    metrics.add_mean("margin", margin);
    metrics.add_mean("accuracy", margin > 0 ? 1 : 0);
  }
}

void PreferenceRows::add_metrics(std::span<const double> results, MetricTotals& metrics) const {
  if (!context_.settings.has_reference()) return add_reward_metrics(results, metrics);
  const double beta = context_.settings.beta.value();
  for (int64_t index = 0; index < std::ssize(facts_); ++index) {
    const PreferenceFacts& facts = facts_[index];
    const std::string side = facts.desirable != 0 ? "/chosen" : "/rejected";
    metrics.add_mean("rewards" + side, beta * log_ratio(results, index));
    metrics.add_mean("logps" + side, result_of(results, index, result_sum));
    metrics.add_mean("logits" + side, result_of(results, index, result_mean_logit), facts.targets);
    metrics.add_mean("entropy", result_of(results, index, result_entropy), facts.targets);
    if (sides_ == 1) {
      metrics.add_mean("kl", facts.baseline);
    } else if (index % 2 == 0) {
      metrics.add_mean("mean_token_accuracy", result_of(results, index, result_likeliest), facts.targets);
      metrics.add_mean("rewards/accuracies",
                       log_ratio(results, index) > log_ratio(results, index + 1) ? 1 : 0);
    }
  }
}

}  // namespace troupe
