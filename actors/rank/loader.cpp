#include "actors/rank/loader.hpp"

namespace troupe {

Loader::Loader(std::optional<RowOrder> order, Axis data, BatchLayout training, BatchLayout evaluation,
               RandomKey noise, const Directory& directory)
    : order_(std::move(order)),
      data_(data),
      training_(std::move(training)),
      evaluation_(std::move(evaluation)),
      noise_(noise),
      directory_(directory) {
  TROUPE_ASSERT(training_.elements() == evaluation_.elements());
}

void Loader::on(const message::Round& round) {
  agenda_.add(round);
  advance();
}

void Loader::on(const message::EmptyBlock& empty) {
  blocks_.push_back(empty.block);
  advance();
}

void Loader::advance() {
  for (; !agenda_.empty() && !blocks_.empty(); agenda_.next()) {
    const View block = *take(blocks_);
    fill(block);
    directory_.broadcaster.send(message::FilledBlock{block});
  }
}

void Loader::fill_given(View block, const GivenBatches& given) {
  if (agenda_.pass() == 0)
    round_totals_ = given.totals().widened({.longest = agenda_.round().longest_of_all});
  BatchHeader header{
      .round = agenda_.round().index, .micro_batch = agenda_.micro_batch(), .round_totals = round_totals_};
  const int64_t first = agenda_.micro_batch() * data_.size;
  for (int64_t rank = 0; rank < data_.size; ++rank)
    header.widest = std::max(header.widest, given.shape_of(first + rank).tokens);
  training_.fill(block, header, given, first + data_.index);
}

void Loader::fill(View block) {
  const message::Round& round = agenda_.round();
  if (round.given) return fill_given(block, *round.given);
  RowOrder& order = order_.value();
  const TokenStore& store = round.evaluates() ? order.eval_store() : order.train_store();
  const auto documents = [&](Range positions) {
    if (!round.evaluates()) return order.documents_at(round.epoch, positions);
    const std::span<const int64_t> some = slice(order.eval_rows(), positions);
    return std::vector(some.begin(), some.end());
  };

  // The index gives the totals of all ranks, so nobody has to exchange them before backward.
  if (agenda_.pass() == 0) round_totals_ = shape_of(store, documents(round.mean_over));
  BatchHeader header{
      .round = round.index, .micro_batch = agenda_.micro_batch(), .round_totals = round_totals_};
  for (int64_t rank = 0; rank < data_.size; ++rank) {
    const BatchShape shape = shape_of(store, documents(round.batch.rows_of(agenda_.micro_batch(), rank)));
    header.widest = std::max(header.widest, shape.tokens);
  }
  (round.evaluates() ? evaluation_ : training_)
      .fill(block, header, store, documents(round.batch.rows_of(agenda_.micro_batch(), data_.index)),
            noise_[round.step]);
}

}  // namespace troupe
