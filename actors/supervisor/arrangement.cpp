#include "actors/supervisor/arrangement.hpp"

#include <fmt/format.h>

namespace troupe {
namespace {

// Fewer ranks have no more memory, so they help only by dividing into larger groups.
std::set<int64_t, std::greater<>> counts_to_try(const Settings& settings, int64_t most) {
  const int64_t group =
      settings.tensor_parallel_size * settings.sequence_parallel_size * settings.expert_parallel_size;
  std::set<int64_t, std::greater<>> counts;
  for (int64_t size = 1; size <= group; ++size) {
    const int64_t count = most / size * size;
    if (group % size == 0 && count >= settings.fewest_ranks()) counts.insert(count);
  }
  return counts;
}

// Supposes that further devices would be like those at hand.
int64_t fewest_that_fit(PreparedJob& job, const DevicePool& pool, std::span<const Place> places) {
  const Settings& settings = job.setup().settings;
  int64_t count = std::max(settings.fewest_ranks(), std::ssize(places) + 1);
  while (!places.empty() && count < settings.num_processes && !job.layout_for(count, pool.limit_for(places)))
    count += std::max<int64_t>(1, count / 8);
  return std::min(count, settings.num_processes);
}

}  // namespace

Arrangement arrange(PreparedJob& job, DevicePool& pool) {
  const Settings& settings = job.setup().settings;
  std::vector<Place> places = pool.places();
  const int64_t most = std::min(std::ssize(places), settings.num_processes);
  for (const int64_t count : counts_to_try(settings, most)) {
    const std::span<const Place> taken = std::span(places).first(count);
    if (std::optional<Layout> layout = job.layout_for(count, pool.limit_for(taken)))
      return {{taken.begin(), taken.end()}, std::move(*layout)};
  }
  const std::string left = fmt::format("there is room for {} rank{}", most, most == 1 ? "" : "s");
  if (most == settings.num_processes)
    throw RunError("{}, but no layout fits in the memory that is free there now", left);
  const int64_t needed = fewest_that_fit(job, pool, places);
  if (needed > settings.fewest_ranks())
    throw TooFewRanks(needed, fmt::format("{}, but the job needs {} to fit in memory", left, needed));
  throw TooFewRanks(needed,
                    fmt::format("{}, but the job needs {}, its {}", left, needed,
                                settings.min_processes ? "min_processes"
                                                       : "num_processes; min_processes would let it go "
                                                         "on with fewer"));
}

}  // namespace troupe
