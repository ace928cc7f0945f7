#include "actors/supervisor/stragglers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "core/metronome.hpp"
#include "core/random.hpp"

namespace troupe {
namespace {

// A rank is named once it has been slow in 4 of its last 5 periods, and has recovered after 3 good ones.
constexpr double slow_from = 1.25;
constexpr double good_below = 1.15;
constexpr size_t periods_kept = 5;
constexpr int64_t slow_periods_to_name = 4;
constexpr int64_t good_periods_to_recover = 3;

constexpr size_t most_kernels_in_a_period = 1024;
constexpr int64_t fewest_kernels_to_judge = 6;
constexpr int64_t peers_of_a_kernel = 4;

// A process that is at work or in the queue for less of the time than this holds nobody up.
constexpr double least_busy_share = 0.2;

struct RankKernel : KernelTime {
  int64_t rank = 0;
  uint32_t lot = 0;  // Orders equal calls at random, so that the ranks of a slow host are not side by side.
};

// How one rank's calls compare with the most similar calls of other ranks.
class KernelComparisons {
 public:
  // More tokens may take longer in proportion. Fewer need not be faster, as part of a call's time is fixed.
  void add(const KernelTime& own, const std::vector<KernelTime>& peers) {
    double weight = own.seconds;
    for (const KernelTime& peer : peers)
      weight = std::min<double>(weight, peer.seconds * own.work / peer.work);
    for (const KernelTime& peer : peers) {
      ratios_.emplace_back(own.seconds / (peer.seconds * std::max(1.0F, own.work / peer.work)), weight);
      weight_ += weight;
    }
  }

  // A call weighs the shortest time that anyone took for its work. So long kernels count for most, and a call
  // that was interrupted, on either side, for no more than others.
  std::optional<double> median() {
    if (std::ssize(ratios_) < fewest_kernels_to_judge * peers_of_a_kernel) return std::nullopt;
    std::ranges::sort(ratios_);
    double below = 0;
    return std::ranges::find_if(ratios_,
                                [&](const auto& each) { return 2 * (below += each.second) >= weight_; })
        ->first;
  }

 private:
  std::vector<std::pair<double, double>> ratios_;  // Each with its weight.
  double weight_ = 0;
};

std::vector<KernelComparisons> compare_kernels(const std::vector<Pace>& paces) {
  std::vector<RankKernel> calls;
  for (int64_t rank = 0; rank < std::ssize(paces); ++rank) {
    for (const KernelTime& time : paces[rank].kernels)
      calls.push_back({time, rank, RandomKey(calls.size()).bits()});
  }
  std::ranges::sort(calls, {},
                    [](const RankKernel& call) { return std::tuple(call.kind, call.work, call.lot); });
  std::vector<KernelComparisons> comparisons(paces.size());
  std::vector<KernelTime> peers;
  for (int64_t index = 0; index < std::ssize(calls); ++index) {
    const RankKernel& own = calls[index];
    const auto is_alike = [&](int64_t other) {
      return other >= 0 && other < std::ssize(calls) && calls[other].kind == own.kind;
    };
    int64_t below = index - 1;
    int64_t above = index + 1;
    peers.clear();
    while (std::ssize(peers) < peers_of_a_kernel && (is_alike(below) || is_alike(above))) {
      const bool goes_down = !is_alike(above) || (is_alike(below) && own.work / calls[below].work <=
                                                                         calls[above].work / own.work);
      const RankKernel& peer = calls[goes_down ? below-- : above++];
      if (peer.rank != own.rank) peers.push_back(peer);
    }
    comparisons[own.rank].add(own, peers);
  }
  return comparisons;
}

// One figure of each rank that was heard from, as a multiple of the median of the others'. Otherwise 0.
template <class Figure>
std::vector<double> over_peers(const std::vector<Pace>& paces, Figure figure_of) {
  std::vector<double> sorted;
  for (const Pace& pace : paces) {
    if (pace.seconds > 0) sorted.push_back(figure_of(pace));
  }
  std::ranges::sort(sorted);
  std::vector<double> ratios(paces.size());
  for (size_t rank = 0; sorted.size() > 1 && rank < paces.size(); ++rank) {
    if (paces[rank].seconds <= 0) continue;
    const double own = figure_of(paces[rank]);
    const size_t middle = (sorted.size() - 1) / 2;
    ratios[rank] = own / sorted[own <= sorted[middle] ? middle + 1 : middle];
  }
  return ratios;
}

double stretch_by_stops(const Pace& pace) {
  return pace.seconds / std::max(pace.seconds - pace.seconds_stopped, pace.seconds / 100);
}

double stretch_by_queue(const Pace& pace) {
  return 1 + pace.seconds_queued / std::max(pace.seconds_running, pace.seconds / 100);
}

double busy_share(const Pace& pace) {
  return std::max((pace.seconds_running + pace.seconds_queued) / pace.seconds, least_busy_share);
}

}  // namespace

std::string Stragglers::Change::text(const RankStatus& status) const {
  constexpr std::array reasons{
      "the same kernels take longer there; check the device's clocks, heat and other users",
      "its process keeps being stopped; check what suspends or throttles it",
      "it keeps waiting for a core; check what else runs on its cores"};
  const std::string who = fmt::format("rank {} (host {}, device {})", rank, status.host, status.device);
  if (!slowdown) return fmt::format("{} has recovered, and keeps pace with its peers again", who);
  return fmt::format("{} is a straggler: for {} s it has been {:.1f} times slower than its peers, as {}", who,
                     Metronome::seconds_in(slow_periods_to_name * beats_in_a_period), *slowdown,
                     reasons.at(static_cast<size_t>(cause)));
}

void Stragglers::hear(int64_t rank, const Pace& pace) {
  Pace& sum = period_.at(rank);
  sum.seconds += pace.seconds;
  sum.seconds_stopped += pace.seconds_stopped;
  sum.seconds_running += pace.seconds_running;
  sum.seconds_queued += pace.seconds_queued;
  for (const KernelTime& time : pace.kernels) {
    if (time.work > 0 && time.seconds > 0 && sum.kernels.size() < most_kernels_in_a_period)
      sum.kernels.push_back(time);
  }
}

std::vector<Stragglers::Change> Stragglers::beat() {
  if (++beats_ % beats_in_a_period != 0) return {};
  const std::vector<std::optional<Verdict>> verdicts = judge_period();
  period_.assign(period_.size(), {});
  std::vector<Change> changes;
  for (int64_t rank = 0; rank < std::ssize(verdicts); ++rank) {
    if (const std::optional<Change> change = verdicts[rank] ? add(rank, *verdicts[rank]) : std::nullopt)
      changes.push_back(*change);
  }
  return changes;
}

std::vector<std::optional<Stragglers::Verdict>> Stragglers::judge_period() const {
  std::vector<KernelComparisons> kernels = compare_kernels(period_);
  const std::vector<double> stops = over_peers(period_, stretch_by_stops);
  const std::vector<double> queues = over_peers(period_, stretch_by_queue);
  const std::vector<double> busy = over_peers(period_, busy_share);
  std::vector<std::optional<Verdict>> verdicts(period_.size());
  for (size_t rank = 0; rank < period_.size(); ++rank) {
    const std::optional<double> device = kernels[rank].median();
    // On a crowded host a rank with little work waits the longest for each second of it, yet is done first.
    const double no_core = std::min(queues[rank], busy[rank]);
    const Verdict worst = std::ranges::max({Verdict{stops[rank], Cause::stopped},
                                            {no_core, Cause::no_core},
                                            {device.value_or(0), Cause::kernels}},
                                           {}, &Verdict::slowdown);
    // A rank that ran no kernels has not shown that it is fast.
    if (device || worst.slowdown >= slow_from) verdicts[rank] = worst;
  }
  return verdicts;
}

std::optional<Stragglers::Change> Stragglers::add(int64_t rank, Verdict verdict) {
  auto& [verdicts, slowdown] = ranks_[rank];
  verdicts.push_back(verdict);
  if (verdicts.size() > periods_kept) verdicts.pop_front();
  std::vector<Verdict> sorted(verdicts.begin(), verdicts.end());
  std::ranges::sort(sorted, {}, &Verdict::slowdown);
  const Verdict typical = sorted[sorted.size() / 2];
  if (!slowdown) {
    const auto is_slow = [](const Verdict& each) { return each.slowdown >= slow_from; };
    if (std::ranges::count_if(verdicts, is_slow) < slow_periods_to_name) return std::nullopt;
    slowdown = typical.slowdown;
    return Change{rank, slowdown, typical.cause};
  }
  slowdown = typical.slowdown;
  const auto is_good = [](const Verdict& each) { return each.slowdown < good_below; };
  if (!std::all_of(verdicts.end() - good_periods_to_recover, verdicts.end(), is_good)) return std::nullopt;
  slowdown.reset();
  return Change{rank};
}

}  // namespace troupe
