#include "actors/rank/loader.hpp"

namespace troupe {

Loader::Loader(RowOrder order, const Timetable& timetable, Axis data, BatchLayout layout, RandomKey noise,
               const Directory& directory)
    : order_(std::move(order)),
      timetable_(timetable),
      data_(data),
      layout_(layout),
      noise_(noise),
      directory_(directory) {}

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

void Loader::fill(View block) {
  const message::Round& round = agenda_.round();
  const TokenStore& store = round.training ? order_.train_store() : order_.eval_store();
  const Deal deal = round.training ? timetable_.training_deal(round.step) : timetable_.evaluation_deal();
  const auto documents = [&](Range positions) {
    if (round.training) return order_.documents_at(timetable_.epoch_of(round.step), positions);
    const std::span<const int64_t> some = slice(order_.eval_rows(), positions);
    return std::vector(some.begin(), some.end());
  };

  // The index gives the totals of all ranks, so nobody has to exchange them before backward.
  if (agenda_.micro_batch() == 0) round_totals_ = shape_of(store, documents(deal.rows));
  const BatchHeader header{
      .round = round.index, .micro_batch = agenda_.micro_batch(), .round_totals = round_totals_};
  layout_.fill(block, header, store, documents(deal.hand(agenda_.micro_batch(), data_.index)),
               noise_[round.step]);
}

}  // namespace troupe
