#include "io/data/batches/row_order.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "core/error.hpp"
#include "io/data/batches/batch.hpp"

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

}  // namespace

std::vector<int64_t> seeded_permutation(int64_t size, int64_t seed) {
  std::vector<int64_t> order = first_rows(size);
  std::mt19937 generator(static_cast<uint32_t>(seed));
  for (int64_t i = 0; i + 1 < size; ++i)
    std::swap(order[i], order[i + static_cast<int64_t>(generator()) % (size - i)]);
  return order;
}

RowOrder::RowOrder(const Settings& settings, std::vector<TokenStore> stores, bool trains)
    : stores_(std::move(stores)),
      trains_(trains),
      seed_(settings.data_seed.value_or(settings.seed)),
      shuffled_(settings.train_sampling_strategy == "random") {
  hold_out(settings);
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
  const int64_t rows = train_store().rows();
  if (settings.eval_split == 0) {
    if (trains_) train_rows_ = first_rows(rows);
    if (stores_.size() > 1 || !trains_) eval_rows_ = first_rows(eval_store().rows());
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

std::span<const int64_t> RowOrder::train_rows(int64_t epoch) {
  if (!shuffled_) return train_rows_;
  if (epoch != epoch_) {
    epoch_ = epoch;
    epoch_rows_ = seeded_permutation(train_row_count(), seed_ + epoch);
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
  for (int64_t& row : rows) row = train_store().whole_row_of(row);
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
          [&](std::span<const int64_t> some) { return shape_of(train_store(), documents(some)); });
  }
  return capacity;
}

BatchShape RowOrder::eval_capacity(const StepSchedule& schedule) const {
  BatchShape capacity;
  widen(capacity, eval_rows_, schedule.evaluation_batch(),
        [&](std::span<const int64_t> some) { return shape_of(eval_store(), some); });
  return capacity;
}

BatchShape RowOrder::capacity_in_any_order(int64_t micro_batch_size) const {
  const auto sum_of_largest = [&](int64_t count, int64_t BatchShape::*measure) {
    std::vector<int64_t> sizes;
    sizes.reserve(train_rows_.size());
    for (const int64_t& row : train_rows_)
      sizes.push_back(shape_of(train_store(), packs_ ? (*packs_)[row] : std::span(&row, 1)).*measure);
    const auto end = sizes.begin() + std::min(count, train_row_count());
    std::partial_sort(sizes.begin(), end, sizes.end(), std::greater());
    return std::accumulate(sizes.begin(), end, int64_t{0});
  };
  return {sum_of_largest(micro_batch_size, &BatchShape::tokens),
          sum_of_largest(micro_batch_size, &BatchShape::documents),
          sum_of_largest(micro_batch_size, &BatchShape::targets), sum_of_largest(1, &BatchShape::longest)};
}

}  // namespace troupe
