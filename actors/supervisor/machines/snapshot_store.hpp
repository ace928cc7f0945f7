// Owns one machine's parts of a job's snapshots: files in host memory, which outlast the ranks that fill
// them.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>

#include "comm/control/machine_protocol.hpp"
#include "core/file.hpp"

namespace troupe {

// Any thread may use it.
class SnapshotStore {
 public:
  using Place = machines::SnapshotPlace;

  explicit SnapshotStore(int64_t machines_on_host) : machines_on_host_(machines_on_host) {}

  // The file of a rank's part, which is made if it is new.
  std::shared_ptr<const File> part(Place place, int64_t writer);
  // Throws RunError if there is none.
  std::shared_ptr<const File> existing_part(Place place, int64_t writer);
  std::map<int64_t, int> descriptors(Place place);

  // Why the host cannot spare the memory to fill the files of this place, if it cannot.
  std::optional<std::string> objection_to_filling(Place place);

  // Frees all parts of earlier attempts, also where ranks still hold their files.
  void drop_before(int64_t attempt, std::optional<Place> spared = {});

  // As a checkpoint's files. Throws RunError or InputError.
  void write(Place place, const std::vector<int64_t>& writers, const std::filesystem::path& folder);

 private:
  const int64_t machines_on_host_;
  std::mutex mutex_;
  std::map<Place, std::map<int64_t, std::shared_ptr<const File>>> parts_;
};

}  // namespace troupe
