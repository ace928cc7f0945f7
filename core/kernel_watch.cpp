#include "core/kernel_watch.hpp"

#include <fmt/format.h>

#include "core/metronome.hpp"

namespace troupe {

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

}  // namespace troupe
