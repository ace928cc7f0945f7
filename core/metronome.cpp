#include "core/metronome.hpp"

#include <condition_variable>
#include <mutex>

namespace troupe {

Metronome::Metronome(std::function<void()> beat)
    : thread_([beat = std::move(beat)](const std::stop_token& stop) {
        std::mutex mutex;
        std::condition_variable_any never;
        std::unique_lock lock(mutex);
        while (!never.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) beat();
      }) {}

}  // namespace troupe
