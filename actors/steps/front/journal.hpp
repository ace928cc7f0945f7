// What it takes to rebuild a model exactly on new ranks: where it started, and each backward pass and update
// that has taken effect since.
#pragma once

#include "actors/steps/front/protocol.hpp"

namespace troupe::steps::front {

// In tokens. Every pass and update counts as some, so that small ones add up too.
inline int64_t journal_size_of(const work::Task& task) {
  constexpr int64_t for_task = 256;
  constexpr int64_t for_row = 16;
  if (std::holds_alternative<AdamStep>(task)) return for_task;
  const auto* score = std::get_if<work::Score>(&task);
  if (score == nullptr || !score->backward) return 0;
  int64_t size = for_task;
  for (const ScoredRow& row : *score->rows) size += for_row + std::ssize(row.tokens);
  return size;
}

struct Journal {
  AdapterStart start;
  ScratchFile file;  // The one that `start` names.
  std::vector<work::Task> tasks;
  int64_t size = 0;
  bool is_whole = true;

  void add(work::Task task, int64_t most_tokens) {
    size += journal_size_of(task);
    is_whole = size <= most_tokens;
    tasks.push_back(std::move(task));
    if (!is_whole) tasks.clear();
  }

  static Journal from(const Weights& weights, bool reads_moments) {
    return {{.shape = weights.shape,
             .is_trained = true,
             .file = weights.file->string(),
             .reads_moments = reads_moments,
             .updates = reads_moments ? weights.updates : 0},
            weights.file};
  }
};

}  // namespace troupe::steps::front
