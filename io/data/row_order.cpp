#include "io/data/row_order.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "core/error.hpp"
#include "io/data/batch.hpp"

namespace troupe {
namespace {

// Beyond this many rows in a run, replaying its order would delay the start noticeably.
constexpr int64_t most_rows_replayed = 20'000'000;

std::vector<int64_t> first_rows(int64_t count) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

void widen(BatchShape& capacity, const TokenStore& store, std::span<const int64_t> rows, const Deal& deal) {
  for (int64_t micro_batch = 0; micro_batch < deal.micro_batches(); ++micro_batch) {
    for (int64_t rank = 0; rank < deal.ranks; ++rank) {
      capacity = capacity.widened(shape_of(store, slice(rows, deal.hand(micro_batch, rank))));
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

RowOrder::RowOrder(const Settings& settings, std::vector<TokenStore> stores)
    : stores_(std::move(stores)),
      seed_(settings.data_seed.value_or(settings.seed)),
      shuffled_(settings.train_sampling_strategy == "random") {
  const int64_t rows = train_store().rows();
  if (settings.eval_split == 0) {
    train_rows_ = first_rows(rows);
    if (stores_.size() > 1) eval_rows_ = first_rows(eval_store().rows());
    return;
  }
  const auto held_out = static_cast<int64_t>(std::ceil(settings.eval_split * static_cast<double>(rows)));
  if (held_out >= rows) {
    throw InputError("eval_split {} holds out all {} usable rows of {}; lower it, or add rows",
                     settings.eval_split, rows, settings.dataset_name);
  }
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

BatchShape RowOrder::train_capacity(const Timetable& timetable) {
  const int64_t steps =
      shuffled_ ? timetable.steps() : std::min(timetable.steps(), timetable.steps_per_epoch());
  // Reshuffling a small dataset costs about as much as replaying a thousand rows.
  const int64_t epochs = timetable.epoch_of(steps) + 1;
  if (epochs > 3 && epochs > most_rows_replayed / (train_row_count() + 1000)) {
    return capacity_in_any_order(timetable.training_deal(1).micro_batch_size);
  }
  BatchShape capacity;
  for (int64_t step = 1; step <= steps; ++step) {
    widen(capacity, train_store(), train_rows(timetable.epoch_of(step)), timetable.training_deal(step));
  }
  return capacity;
}

BatchShape RowOrder::eval_capacity(const Timetable& timetable) const {
  BatchShape capacity;
  widen(capacity, eval_store(), eval_rows_, timetable.evaluation_deal());
  return capacity;
}

BatchShape RowOrder::capacity_in_any_order(int64_t micro_batch_size) const {
  const int64_t documents = std::min(micro_batch_size, train_row_count());
  std::vector<int64_t> rows = train_rows_;
  const auto largest_by = [&](int32_t RowSize::*measure) {
    std::partial_sort(rows.begin(), rows.begin() + documents, rows.end(), [&](int64_t a, int64_t b) {
      return train_store().size(a).*measure > train_store().size(b).*measure;
    });
    return shape_of(train_store(), slice(rows, {0, documents}));
  };
  return largest_by(&RowSize::tokens).widened(largest_by(&RowSize::targets));
}

}  // namespace troupe
