// Where a rank's adapters lie: in a fixed pool on the device, in host memory, or on the disk. Those that were
// used longest ago move down. Its calls block while one moves.
#pragma once

#include <filesystem>
#include <map>
#include <span>

#include "comm/control/rank_protocol.hpp"
#include "core/device.hpp"

namespace troupe {

class AdapterStore {
 public:
  using Bytes = std::vector<std::byte>;

  // The files' names start with `file_stem`.
  AdapterStore(int64_t pool_bytes, int64_t host_bytes, std::string file_stem, Device& device, Stream& stream);

  void add(AdapterId id, Bytes block);
  void remove(AdapterId id);

  // Brings them to the device, where they must fit together. That may move any others, or these within it.
  void fetch(std::span<const AdapterId> ids);

  // Both are for an adapter that is on the device. Whoever enqueues work on it replaces its fences.
  View block(AdapterId id) const;
  Fences& fences(AdapterId id) { return entries_.at(id).fences; }

  // The start of a block, wherever it lies.
  Bytes read(AdapterId id, int64_t bytes);

  control::AdapterCounts counts() const;

 private:
  enum class Tier { device, host, disk };

  struct Entry {
    Tier tier = Tier::host;
    int64_t bytes = 0;
    int64_t last_use = 0;
    int64_t offset = 0;  // In the pool.
    Fences fences;
    Bytes on_host;
  };

  std::optional<int64_t> find_gap(int64_t bytes) const;
  bool move_to_device(AdapterId id);
  void move_to_host(AdapterId id);
  void trim_host();
  void leave_tier(AdapterId id);
  std::optional<AdapterId> oldest_in(Tier tier) const;
  std::filesystem::path file_of(AdapterId id) const { return file_stem_ + std::to_string(id); }

  const int64_t host_limit_;
  const std::string file_stem_;
  Stream& stream_;
  Buffer pool_;
  Buffer staging_;
  std::map<AdapterId, Entry> entries_;
  std::map<int64_t, int64_t> taken_;  // Of the pool, from each block's start to its end.
  int64_t on_host_ = 0;               // In bytes.
  int64_t uses_ = 0;
};

}  // namespace troupe
