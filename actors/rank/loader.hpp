// Owns the token stores and the order of rows. Only the leader of a batch group has one, which is why the
// group's members cannot disagree about a batch.
#pragma once

#include "actors/rank/directory.hpp"
#include "actors/rank/lane.hpp"
#include "io/data/batches/row_order.hpp"

namespace troupe {

class Loader {
 public:
  // Without an order of rows, every round must give its documents.
  Loader(std::optional<RowOrder> order, Axis data, BatchLayout training, BatchLayout evaluation,
         RandomKey noise, const Directory& directory);

  void on(const message::Round& round);
  void on(const message::EmptyBlock& empty);

 private:
  void advance();
  void fill(View block);
  void fill_given(View block, const GivenBatches& given);

  std::optional<RowOrder> order_;
  const Axis data_;
  const BatchLayout training_;
  const BatchLayout evaluation_;  // It differs only in what fills the objective's columns.
  const RandomKey noise_;
  const Directory& directory_;

  Agenda agenda_;
  std::deque<View> blocks_;
  BatchShape round_totals_;
};

}  // namespace troupe
