#include "actors/supervisor/machines/snapshot_store.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "config/byte_count.hpp"
#include "core/environment.hpp"
#include "core/error.hpp"
#include "io/checkpoint/piece_files.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

int64_t bytes_unfilled(const File& file) {
  constexpr int64_t block_bytes = 512;
  struct stat status {};
  ::fstat(file.descriptor(), &status);
  return std::max<int64_t>(0, status.st_size - status.st_blocks * block_bytes);
}

}  // namespace

std::shared_ptr<const File> SnapshotStore::part(Place place, int64_t writer) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const File>& file = parts_[place][writer];
  if (!file) file = std::make_shared<const File>(File::in_memory("a snapshot"));
  return file;
}

std::shared_ptr<const File> SnapshotStore::existing_part(Place place, int64_t writer) {
  const std::lock_guard lock(mutex_);
  const auto found = parts_.find(place);
  if (found == parts_.end() || !found->second.contains(writer))
    throw RunError("rank {}'s part of the snapshot is gone", writer);
  return found->second.at(writer);
}

std::map<int64_t, int> SnapshotStore::descriptors(Place place) {
  const std::lock_guard lock(mutex_);
  std::map<int64_t, int> by_writer;
  for (const auto& [writer, file] : parts_[place]) by_writer[writer] = file->descriptor();
  return by_writer;
}

// With a third for each buffer, both together leave about half of what was free.
std::optional<std::string> SnapshotStore::objection_to_filling(Place place) {
  const std::lock_guard lock(mutex_);
  int64_t bytes = 0;
  for (const auto& [writer, file] : parts_[place]) bytes += bytes_unfilled(*file) * machines_on_host_;
  const int64_t available = bytes > 0 ? available_memory() : 0;
  if (bytes <= available / 3) return std::nullopt;
  return fmt::format("it would take {}, which is over a third of the host's {} of free memory",
                     bytes_text(bytes), bytes_text(available));
}

void SnapshotStore::drop_before(int64_t attempt, std::optional<Place> spared) {
  const std::lock_guard lock(mutex_);
  std::erase_if(parts_, [&](const auto& entry) {
    if (entry.first.attempt >= attempt || entry.first == spared) return false;
    for (const auto& [writer, file] : entry.second) TROUPE_ASSERT(::ftruncate(file->descriptor(), 0) == 0);
    return true;
  });
}

void SnapshotStore::write(Place place, const std::vector<int64_t>& writers, const fs::path& folder) {
  for (const int64_t writer : writers) {
    const std::shared_ptr<const File> from = existing_part(place, writer);
    const File to(piece_file(folder, writer), File::Mode::replace);
    int64_t offset = 0;
    for_each_block(*from, [&](std::span<const std::byte> block) {
      to.write(offset, block.data(), std::ssize(block));
      offset += std::ssize(block);
    });
    to.sync();
  }
}

}  // namespace troupe
