#include "core/kernel_watch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/metronome.hpp"
#include "core/random.hpp"

namespace troupe {
namespace {

constexpr int64_t timed_in_a_beat = 16;
constexpr size_t most_times_kept = 256;

}  // namespace

void KernelWatch::note_running(const std::string& stream, int64_t number, std::string_view name,
                               Knowledge knowledge) {
  const std::lock_guard lock(mutex_);
  Entry& entry = streams_[stream];
  if (entry.number != number) entry.beats = 0;
  entry.number = number;
  entry.name = name;
  entry.knowledge = knowledge;
}

void KernelWatch::note_ended(const std::string& stream) {
  const std::lock_guard lock(mutex_);
  Entry& entry = streams_[stream];
  entry.number = -1;
  entry.knowledge.reset();
}

std::optional<RunningKernel> KernelWatch::beat() {
  stride_ = std::max<int64_t>(1, launches_.exchange(0) / timed_in_a_beat);
  picked_ = 0;
  const std::lock_guard lock(mutex_);
  std::optional<RunningKernel> longest;
  for (auto& [stream, entry] : streams_) {
    if (!entry.knowledge) continue;
    if (entry.knowledge == Knowledge::seen_now) entry.knowledge.reset();
    const double seconds = Metronome::seconds_in(entry.beats++);
    if (!longest || seconds > longest->seconds)
      longest = {fmt::format("{} on the {} stream", entry.name, stream), seconds};
  }
  return longest;
}

// At random, since a fixed stride could fall on the same kernel of every layer.
bool KernelWatch::picks_for_timing() {
  return RandomKey(launches_++).below(stride_) == 0 && picked_++ < 2 * timed_in_a_beat;
}

void KernelWatch::note_time(const KernelTime& time) {
  const std::lock_guard lock(mutex_);
  if (times_.size() < most_times_kept) times_.push_back(time);
}

std::vector<KernelTime> KernelWatch::take_times() {
  const std::lock_guard lock(mutex_);
  return std::exchange(times_, {});
}

}  // namespace troupe
