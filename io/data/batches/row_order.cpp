#include "io/data/batches/row_order.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/error.hpp"
#include "io/data/batches/batch.hpp"
#include "io/data/batches/numpy_order.hpp"

namespace troupe {
namespace {

// Beyond this many rows in a run, replaying its order would delay the start noticeably.
constexpr int64_t most_rows_replayed = 20'000'000;

std::vector<int64_t> first_rows(int64_t count) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

template <class ShapeOf>
void widen(BatchShape& capacity, std::span<const int64_t> rows, const BatchAssignment& batch, ShapeOf shape) {
  for (int64_t micro_batch = 0; micro_batch < batch.micro_batches(); ++micro_batch) {
    for (int64_t rank = 0; rank < batch.ranks; ++rank) {
      capacity = capacity.widened(shape(slice(rows, batch.rows_of(micro_batch, rank))));
    }
  }
}

std::vector<int64_t> permutation_by(std::mt19937& generator, int64_t size) {
  std::vector<int64_t> order = first_rows(size);
  for (int64_t i = 0; i + 1 < size; ++i)
    std::swap(order[i], order[i + static_cast<int64_t>(generator()) % (size - i)]);
  return order;
}

}  // namespace

std::vector<int64_t> seeded_permutation(int64_t size, int64_t seed) {
  std::mt19937 generator(static_cast<uint32_t>(seed));
  return permutation_by(generator, size);
}

RowOrder::RowOrder(const Settings& settings, std::vector<TokenStore> stores, bool trains)
    : stores_(std::move(stores)),
      trains_(trains),
      seed_(settings.data_seed.value_or(settings.seed)),
      shuffled_(settings.train_sampling_strategy == "random"),
      has_one_generator_(settings.goal() == Goal::grpo),
      sides_(settings.goal() == Goal::dpo || settings.goal() == Goal::reward ? 2 : 1),
      scores_documents_(settings.goal() == Goal::reward),
      generator_(static_cast<uint32_t>(seed_)) {
  hold_out(settings);
  if (settings.goal() == Goal::kto) shuffle_once();
  if (!settings.packing) return;
  TokenStore& store = stores_.front();
  packs_.emplace(store, train_rows_, settings.pack_length(), settings.packing_strategy);
  // Rows that eval_split holds out were kept whole with the others, and are not packed.
  if (packing_splits_rows(settings) && settings.eval_split > 0) {
    for (int64_t& row : eval_rows_)
      row = store.add_piece(row, Range{0, settings.pack_length()}.within({0, store.size(row).tokens}));
  }
  train_rows_ = first_rows(packs_->size());
}

void RowOrder::hold_out(const Settings& settings) {
  const int64_t rows = train_store().rows() / sides_;
  if (settings.eval_split == 0) {
    if (trains_) train_rows_ = first_rows(rows);
    if (stores_.size() > 1 || !trains_) eval_rows_ = first_rows(eval_store().rows() / sides_);
    return;
  }
  // From 1 on it is a count of rows.
  const double asked =
      std::ceil(settings.eval_split * (settings.eval_split < 1 ? static_cast<double>(rows) : 1));
  if (asked >= static_cast<double>(rows)) {
    throw InputError("eval_split {} holds out all {} usable rows of {}; lower it, or add rows",
                     settings.eval_split, rows,
                     settings.dataset_mixture.empty() ? settings.dataset_name : "the mixture");
  }
  const auto held_out = static_cast<int64_t>(asked);
  const std::vector<int64_t> order = seeded_permutation(rows, seed_);
  eval_rows_.assign(order.begin(), order.begin() + held_out);
  train_rows_.assign(order.begin() + held_out, order.end());
  std::sort(eval_rows_.begin(), eval_rows_.end());
  std::sort(train_rows_.begin(), train_rows_.end());
}

// As in TRL. Rows that are sorted by their label would otherwise make batches of one kind.
void RowOrder::shuffle_once() {
  std::vector<int64_t> shuffled = numpy_permutation(train_row_count(), static_cast<uint32_t>(seed_));
  places_.resize(train_store().rows());
  for (int64_t place = 0; place < train_row_count(); ++place) {
    shuffled[place] = train_rows_[shuffled[place]];
    places_[shuffled[place]] = place;
  }
  train_rows_ = std::move(shuffled);
}

int64_t RowOrder::neighbour_of(int64_t row, bool held_out, int64_t batch) const {
  const std::vector<int64_t>& rows = held_out ? eval_rows_ : train_rows_;
  const int64_t place = held_out ? std::ranges::lower_bound(rows, row) - rows.begin() : places_[row];
  return rows[(place % batch > 0 ? place : std::min(place + batch, std::ssize(rows))) - 1];
}

std::span<const int64_t> RowOrder::train_rows(int64_t epoch) {
  if (!shuffled_) return train_rows_;
  if (epoch != epoch_) {
    if (!has_one_generator_ || epoch < epoch_) {
      generator_.seed(static_cast<uint32_t>(seed_ + (has_one_generator_ ? 0 : epoch)));
      epoch_ = has_one_generator_ ? -1 : epoch - 1;
    }
    generator_.discard((epoch - std::exchange(epoch_, epoch) - 1) * (train_row_count() - 1));
    epoch_rows_ = permutation_by(generator_, train_row_count());
    for (int64_t& row : epoch_rows_) row = train_rows_[row];
  }
  return epoch_rows_;
}

std::vector<int64_t> RowOrder::documents(std::span<const int64_t> train_rows) const {
  if (!packs_) return {train_rows.begin(), train_rows.end()};
  std::vector<int64_t> rows;
  for (const int64_t pack : train_rows)
    rows.insert(rows.end(), (*packs_)[pack].begin(), (*packs_)[pack].end());
  return rows;
}

std::vector<int64_t> RowOrder::documents_at(int64_t epoch, Range positions) {
  if (!train_store().grows()) return documents(slice(train_rows(epoch), positions));
  stores_.front().catch_up(positions.end);
  std::vector<int64_t> rows(positions.size());
  std::iota(rows.begin(), rows.end(), positions.begin);
  return rows;
}

std::vector<int64_t> RowOrder::whole_rows_at(int64_t epoch, Range positions) {
  std::vector<int64_t> rows = documents_at(epoch, positions);
  for (int64_t& row : rows) row = train_store().whole_row_of(row * sides_);
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  return rows;
}

BatchShape RowOrder::train_capacity(const StepSchedule& schedule) {
  const int64_t first = schedule.first_step();
  const int64_t steps =
      shuffled_ ? schedule.steps() : std::min(schedule.steps(), first + 2 * schedule.steps_per_epoch());
  // Reshuffling a small dataset costs about as much as replaying a thousand rows.
  const int64_t epochs = schedule.epoch_of(steps) - schedule.epoch_of(first) + 1;
  if (epochs > 3 && epochs > most_rows_replayed / (train_row_count() + 1000)) {
    return capacity_in_any_order(schedule.training_batch(first).micro_batch_size);
  }
  BatchShape capacity;
  for (int64_t step = first; step <= steps; ++step) {
    widen(capacity, train_rows(schedule.epoch_of(step)), schedule.training_batch(step),
          [&](std::span<const int64_t> some) { return shape_of_rows(some, false); });
  }
  return capacity;
}

BatchShape RowOrder::eval_capacity(const StepSchedule& schedule) const {
  BatchShape capacity;
  widen(capacity, eval_rows_, schedule.evaluation_batch(),
        [&](std::span<const int64_t> some) { return shape_of_rows(some, true); });
  return capacity;
}

BatchShape RowOrder::shape_of_rows(std::span<const int64_t> rows, bool held_out) const {
  const TokenStore& store = held_out ? eval_store() : train_store();
  if (sides_ == 1) return packs_ && !held_out ? shape_of(store, documents(rows)) : shape_of(store, rows);
  std::vector<int64_t> both;
  int64_t repeated = 0;
  for (const int64_t row : rows) {
    both.insert(both.end(), {2 * row, 2 * row + 1});
    repeated += prompt_of(store, row);
  }
  BatchShape shape = shape_of(store, both);
  if (scores_documents_) shape.targets = shape.documents;
  if (shares_prompts_) shape.unshared = std::exchange(shape.tokens, shape.tokens - repeated);
  return shape;
}

double RowOrder::share_in_prompts() const {
  const TokenStore& store = trains_ ? train_store() : eval_store();
  double tokens = 0;
  double repeated = 0;
  for (int64_t row = 0; row < store.rows(); ++row) tokens += store.size(row).tokens;
  for (int64_t row = 0; row < store.rows() / sides_; ++row)
    repeated += static_cast<double>(prompt_of(store, row));
  return repeated / tokens;
}

BatchShape RowOrder::capacity_in_any_order(int64_t micro_batch_size, bool held_out) const {
  const std::vector<int64_t>& rows = held_out ? eval_rows_ : train_rows_;
  BatchShape capacity;
  std::vector<int64_t> sizes;
  for (const auto measure : {&BatchShape::tokens, &BatchShape::documents, &BatchShape::targets,
                             &BatchShape::longest, &BatchShape::unshared}) {
    if (measure == &BatchShape::unshared && !shares_prompts_) break;
    sizes.clear();
    for (const int64_t& row : rows) sizes.push_back(shape_of_rows(std::span(&row, 1), held_out).*measure);
    const auto end =
        sizes.begin() + std::min(measure == &BatchShape::longest ? 1 : micro_batch_size, std::ssize(rows));
    std::partial_sort(sizes.begin(), end, sizes.end(), std::greater());
    capacity.*measure = std::accumulate(sizes.begin(), end, int64_t{0});
  }
  return capacity;
}

}  // namespace troupe
