// Stands in for the pass scheduler and its ranks. An adapter is a hash of its history, so a step that is
// missed, repeated or out of order changes every later result.
#pragma once

#include <cmath>
#include <deque>
#include <fstream>
#include <set>

#include "actors/steps/work.hpp"
#include "core/error.hpp"
#include "core/random.hpp"

namespace troupe::test {

class FakeRanks {
 public:
  static constexpr int32_t fatal_token = 99;          // A row or prompt that starts with it ends the ranks.
  static constexpr float overflowing_weight = 1e30F;  // A row that starts with it spoils the gradient.

  void take(steps::Work work) {
    if (std::holds_alternative<steps::work::Open>(work.task))
      TROUPE_ASSERT(known_.insert(work.adapter).second);
    queue_.push_back(std::move(work));
  }

  bool has_work() const { return !is_paused && !queue_.empty(); }

  void run_one() {
    const steps::Work work = std::move(queue_.front());
    queue_.pop_front();
    if (lost_.contains(work.adapter)) return work.done(steps::work::Lost{});
    const bool opens_or_closes = std::holds_alternative<steps::work::Open>(work.task) ||
                                 std::holds_alternative<steps::work::Close>(work.task);
    if (!opens_or_closes && !adapters_.contains(work.adapter))
      return work.done(steps::work::Failed{"no room"});
    work.done(std::visit([&](const auto& task) { return run(work.adapter, task); }, work.task));
  }

  void end() {
    lost_ = known_;
    adapters_.clear();
  }

  int64_t open_adapters() const { return std::ssize(adapters_); }

  bool is_paused = false;
  bool is_disk_full = false;
  bool refuses_to_open = false;
  int64_t passes = 0;
  steps::work::Sample last_sample;

 private:
  using Result = steps::work::Result;

  struct Adapter {
    uint64_t weights = 0;
    uint64_t moments = 0;
    uint64_t gradient = 0;
    int64_t updates = 0;
    bool is_spoilt = false;
  };

  Result run(AdapterId id, const steps::work::Open& open) {
    if (refuses_to_open) return steps::work::Failed{"no room"};
    const AdapterStart& start = open.start;
    Adapter& adapter = adapters_[id];
    adapter = {.weights = RandomKey(start.seed)[start.shape.rank].state, .updates = start.updates};
    if (start.file.empty()) return steps::work::Done{};
    std::ifstream file(start.file);
    file >> adapter.weights;
    if (start.reads_moments) file >> adapter.moments;
    TROUPE_ASSERT(!file.fail());
    return steps::work::Done{};
  }

  Result run(AdapterId id, const steps::work::Score& score) {
    ++passes;
    if (score.rows->front().tokens.front() == fatal_token) return end_and_lose();
    Adapter& adapter = adapters_.at(id);
    steps::reply::Scores scores;
    for (const steps::ScoredRow& row : *score.rows) {
      std::vector<float>& values = scores.log_probabilities.emplace_back();
      for (size_t i = 0; i < row.tokens.size(); ++i) {
        const RandomKey key = RandomKey(adapter.weights)[row.tokens[i]][row.targets[i]];
        values.push_back(static_cast<float>(-key.uniform()));
        scores.loss -= static_cast<double>(row.advantages[i]) * values.back();
        if (score.backward) adapter.gradient = key[adapter.gradient].state;
      }
      adapter.is_spoilt |= score.backward && row.advantages.front() == overflowing_weight;
    }
    return scores;
  }

  Result run(AdapterId id, const AdamStep&) {
    Adapter& adapter = adapters_.at(id);
    const uint64_t gradient = std::exchange(adapter.gradient, 0);
    if (std::exchange(adapter.is_spoilt, false)) return steps::reply::Updated{std::nan("")};
    adapter.moments = RandomKey(adapter.moments)[gradient][++adapter.updates].state;
    adapter.weights = RandomKey(adapter.weights)[adapter.moments].state;
    return steps::reply::Updated{RandomKey(adapter.weights).uniform()};
  }

  Result run(AdapterId id, const steps::work::Save& save) {
    if (is_disk_full) return steps::work::Failed{"No space left on device"};
    std::ofstream file(save.file);
    file << adapters_.at(id).weights << ' ';
    if (save.with_moments) file << adapters_.at(id).moments << ' ';
    for (const auto& [key, value] : save.metadata) file << key << '=' << value << ' ';
    return steps::work::Done{};
  }

  Result run(AdapterId id, const steps::work::Sample& sample) {
    last_sample = sample;
    if (sample.prompt.front() == fatal_token) return end_and_lose();
    steps::reply::Samples samples;
    for (int64_t i = 0; i < sample.samples; ++i) {
      const RandomKey key = RandomKey(adapters_.at(id).weights)[sample.seed][i];
      samples.sequences.push_back({{static_cast<int32_t>(key.below(1 << 30))}, {-1}});
    }
    return samples;
  }

  Result run(AdapterId id, const steps::work::Close&) {
    adapters_.erase(id);
    return steps::work::Done{};
  }

  Result end_and_lose() {
    end();
    return steps::work::Lost{};
  }

  std::deque<steps::Work> queue_;
  std::map<AdapterId, Adapter> adapters_;
  std::set<AdapterId> known_;
  std::set<AdapterId> lost_;
};

}  // namespace troupe::test
