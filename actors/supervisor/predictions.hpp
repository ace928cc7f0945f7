// Gathers what the ranks of one attempt predict, in the order of the rows.
#pragma once

#include <spdlog/logger.h>

#include <array>
#include <chrono>

#include "job/output/history.hpp"
#include "job/setup/prepared_job.hpp"

namespace troupe {

class Predictions {
 public:
  Predictions(const PreparedJob& job, spdlog::logger& log) : job_(job), log_(log) {}

  void start_clock() { start_ = end_ = std::chrono::steady_clock::now(); }

  void add(int64_t rank, const control::Predicted& predicted) {
    const Mesh& mesh = job_.setup().mesh;
    predicted_[{predicted.round, mesh.replica(rank).index, mesh.axis(GroupKind::sequence, rank).index}] =
        predicted;
  }

  void add(const control::Completed& completed) {
    std::ranges::copy(completed.ids, std::back_inserter(completed_[completed.row]));
    if (!completed.is_whole) return;
    end_ = std::chrono::steady_clock::now();
    const int64_t rows = job_.workload().eval_rows;
    if (++rows_done_ % ceil_div(rows, 20) == 0) log_.info("Completed {} of {} rows", rows_done_, rows);
    if (rows_done_ < rows || job_.streams_completions()) return;
    const int64_t most = job_.setup().settings.max_completion_length;
    const auto cut =
        std::ranges::count(completed_, most, [](const auto& entry) { return std::ssize(entry.second); });
    if (cut > 0) log_.warn("{} completions end at max_new_tokens, {}", cut, most);
  }

  void add_to(JobResult& result) const {
    for (const auto& [place, part] : predicted_) {
      std::ranges::copy(part.values, std::back_inserter(result.predicted.values));
      std::ranges::copy(part.classes, std::back_inserter(result.predicted.classes));
      std::ranges::copy(part.probabilities, std::back_inserter(result.predicted.probabilities));
    }
    if (completed_.empty()) return;
    if (!job_.streams_completions()) result.completions = job_.inputs().decoded(completed_);
    result.seconds = std::chrono::duration<double>(end_ - start_).count();
    for (const auto& [row, ids] : completed_) result.tokens += std::ssize(ids);
  }

 private:
  const PreparedJob& job_;
  spdlog::logger& log_;
  // By round, data rank and sequence rank, which is the order of their rows.
  std::map<std::array<int64_t, 3>, control::Predicted> predicted_;
  std::map<int64_t, std::vector<int32_t>> completed_;  // By row.
  int64_t rows_done_ = 0;
  std::chrono::steady_clock::time_point start_;
  std::chrono::steady_clock::time_point end_;
};

}  // namespace troupe
