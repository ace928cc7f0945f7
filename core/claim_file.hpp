// A file whose presence gives one process the sole use of something. It works where flock does not reach
// other hosts, or does nothing: the holder keeps touching the file, and one that stays untouched is taken
// over.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>

#include "core/file.hpp"
#include "core/metronome.hpp"

namespace troupe {

class ClaimFile {
 public:
  // How many Metronome beats a claim must stay untouched to be taken over, unless its holder is known dead.
  static constexpr int64_t patience = 20;

  // Null if a live process holds it. Throws RunError if the file cannot be made.
  static std::unique_ptr<ClaimFile> take(const std::filesystem::path& path, int64_t beats_watched = patience);

  // Removes the file.
  ~ClaimFile();

  // False once another process has taken over, as it may while this one is suspended. A file that has merely
  // vanished is made again.
  bool is_held();

 private:
  explicit ClaimFile(File file);

  std::mutex mutex_;
  File file_;
  std::optional<Metronome> toucher_;
};

}  // namespace troupe
