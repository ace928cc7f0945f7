// Which rows train, which are held out, and their order in each epoch. Everyone who has the same stores
// and settings gets the same answers, whatever the layout.
//
// With packing, a training row is a pack, and its documents are rows of the store, or pieces of them. A pair
// is one row too, and has two documents.
#pragma once

#include <random>
#include <span>
#include <vector>

#include "config/step_schedule.hpp"
#include "core/batch_shape.hpp"
#include "io/data/batches/packing.hpp"
#include "io/data/batches/token_store.hpp"

namespace troupe {

// torch.randperm for a generator with this seed, and so the order of transformers' Trainer.
std::vector<int64_t> seeded_permutation(int64_t size, int64_t seed);

// Whether packing cuts long rows into pieces, so that reading must keep them whole.
inline bool packing_splits_rows(const Settings& settings) {
  return settings.packing && settings.packing_strategy != "bfd";
}

inline std::span<const int64_t> slice(std::span<const int64_t> rows, Range range) {
  return rows.subspan(range.begin, range.size());
}

class RowOrder {
 public:
  // Takes dataset_name's store, then eval_dataset_name's if there is one. Throws InputError if eval_split
  // leaves no training row. A job that does not train has only the second store.
  RowOrder(const Settings& settings, std::vector<TokenStore> stores, bool trains = true);

  bool trains() const { return trains_; }
  const std::vector<TokenStore>& stores() const { return stores_; }
  const TokenStore& train_store() const { return stores_.front(); }
  const TokenStore& eval_store() const { return stores_.back(); }

  // The rows of the store that make up one row here.
  int64_t sides() const { return sides_; }

  // How many of a row's tokens all of its answers could share. The store must have prompts and answers.
  int64_t prompt_of(const TokenStore& store, int64_t row) const {
    const RowSize size = store.size(row * sides_);
    return size.tokens - size.targets - 1;
  }

  // Of the tokens of pairs, the part that sharing their prompts would save.
  double share_in_prompts() const;
  void share_prompts(bool shares) { shares_prompts_ = shares; }

  // For KTO: the row before this one within each run of `batch` rows of its split, or the run's last for its
  // first. The training rows have been shuffled once.
  int64_t neighbour_of(int64_t row, bool held_out, int64_t batch) const;

  int64_t train_row_count() const { return std::ssize(train_rows_); }
  std::span<const int64_t> eval_rows() const { return eval_rows_; }

  // Valid until a call for another epoch.
  std::span<const int64_t> train_rows(int64_t epoch);

  // The store's rows that make up the training rows at these positions of an epoch. This is the only call
  // that works on a growing store, whose rows keep their order.
  std::vector<int64_t> documents_at(int64_t epoch, Range positions);

  // Like documents_at(), with a whole row in the place of its pieces.
  std::vector<int64_t> whole_rows_at(int64_t epoch, Range positions);

  // The most that any micro-batch will hold.
  BatchShape train_capacity(const StepSchedule& schedule);
  BatchShape eval_capacity(const StepSchedule& schedule) const;

  BatchShape capacity_in_any_order(int64_t micro_batch_size, bool held_out = false) const;

 private:
  void hold_out(const Settings& settings);
  void shuffle_once();
  std::vector<int64_t> documents(std::span<const int64_t> train_rows) const;
  BatchShape shape_of_rows(std::span<const int64_t> rows, bool held_out) const;

  std::vector<TokenStore> stores_;
  bool trains_;
  int64_t seed_;
  bool shuffled_;
  bool has_one_generator_;  // For all epochs.
  int64_t sides_;
  bool scores_documents_;  // Each has one target, whatever its labels are.
  bool shares_prompts_ = false;
  std::mt19937 generator_;
  std::optional<Packs> packs_;
  std::vector<int64_t> train_rows_;
  std::vector<int64_t> eval_rows_;
  std::vector<int64_t> places_;  // For KTO: where each row of the store is in `train_rows_`.
  int64_t epoch_ = -1;
  std::vector<int64_t> epoch_rows_;
};

}  // namespace troupe
