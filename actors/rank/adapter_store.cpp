#include "actors/rank/adapter_store.hpp"

#include <algorithm>
#include <cstring>

#include "core/error.hpp"
#include "core/file.hpp"

namespace troupe {
namespace {

constexpr int64_t adapter_staging_bytes = 16 << 20;

}  // namespace

AdapterStore::AdapterStore(int64_t pool_bytes, int64_t host_bytes, std::string file_stem, Device& device,
                           Stream& stream)
    : host_limit_(host_bytes),
      file_stem_(std::move(file_stem)),
      stream_(stream),
      pool_(device.allocate(Memory::device, DType::u8, pool_bytes, "adapters; lower resident_lora_ranks")),
      staging_(device.allocate(Memory::host, DType::u8, std::min(pool_bytes, adapter_staging_bytes),
                               "adapters")) {}

void AdapterStore::add(AdapterId id, Bytes block) {
  const int64_t bytes = std::ssize(block);
  on_host_ += bytes;
  entries_[id] = {.bytes = bytes, .last_use = ++uses_, .on_host = std::move(block)};
  trim_host();
}

void AdapterStore::remove(AdapterId id) {
  leave_tier(id);
  entries_.erase(id);
}

void AdapterStore::fetch(std::span<const AdapterId> ids) {
  ++uses_;
  for (const AdapterId id : ids) entries_.at(id).last_use = uses_;
  const auto fits = [this](AdapterId id) { return move_to_device(id); };
  while (!std::ranges::all_of(ids, fits)) {
    const AdapterId oldest = oldest_in(Tier::device).value();
    if (entries_.at(oldest).last_use < uses_) {
      move_to_host(oldest);
      continue;
    }
    // Only gaps between these are left.
    while (const std::optional<AdapterId> id = oldest_in(Tier::device)) move_to_host(*id);
    const bool all_fit = std::ranges::all_of(ids, fits);
    TROUPE_ASSERT(all_fit);
  }
}

View AdapterStore::block(AdapterId id) const {
  const Entry& entry = entries_.at(id);
  TROUPE_ASSERT(entry.tier == Tier::device);
  return pool_.view().elements(Range{0, entry.bytes}.shifted(entry.offset));
}

AdapterStore::Bytes AdapterStore::read(AdapterId id, int64_t bytes) {
  const Entry& entry = entries_.at(id);
  if (entry.tier == Tier::host) return {entry.on_host.begin(), entry.on_host.begin() + bytes};
  Bytes copy(bytes);
  if (entry.tier == Tier::disk) {
    File(file_of(id), File::Mode::read).read(0, copy.data(), bytes);
    return copy;
  }
  stream_.wait_all(entry.fences);
  for (int64_t done = 0; done < bytes; done += staging_.view().size()) {
    const View staged = staging_.view().elements({0, std::min(bytes - done, staging_.view().size())});
    stream_.copy(block(id).elements({done, done + staged.size()}), staged);
    stream_.synchronize();
    std::memcpy(&copy[done], staged.data, staged.size());
  }
  return copy;
}

control::AdapterCounts AdapterStore::counts() const {
  control::AdapterCounts counts;
  for (const auto& [id, entry] : entries_)
    ++(entry.tier == Tier::device ? counts.on_device
       : entry.tier == Tier::host ? counts.on_host
                                  : counts.on_disk);
  return counts;
}

std::optional<int64_t> AdapterStore::find_gap(int64_t bytes) const {
  int64_t offset = 0;
  for (const auto& [begin, end] : taken_) {
    if (offset + bytes <= begin) return offset;
    offset = end;
  }
  return offset + bytes <= pool_.view().size() ? std::optional(offset) : std::nullopt;
}

bool AdapterStore::move_to_device(AdapterId id) {
  Entry& entry = entries_.at(id);
  if (entry.tier == Tier::device) return true;
  const std::optional<int64_t> offset = find_gap(entry.bytes);
  if (!offset) return false;
  const Bytes bytes = entry.tier == Tier::host ? std::move(entry.on_host) : read(id, entry.bytes);
  leave_tier(id);
  entry.tier = Tier::device;
  entry.offset = *offset;
  taken_[*offset] = *offset + entry.bytes;
  for (int64_t done = 0; done < entry.bytes; done += staging_.view().size()) {
    const View staged = staging_.view().elements({0, std::min(entry.bytes - done, staging_.view().size())});
    std::memcpy(staged.data, &bytes[done], staged.size());
    stream_.copy(staged, block(id).elements({done, done + staged.size()}));
    stream_.synchronize();
  }
  return true;
}

void AdapterStore::move_to_host(AdapterId id) {
  Entry& entry = entries_.at(id);
  Bytes bytes = read(id, entry.bytes);
  leave_tier(id);
  entry.tier = Tier::host;
  entry.on_host = std::move(bytes);
  on_host_ += entry.bytes;
  trim_host();
}

// While the disk is full, the host keeps more than its limit.
void AdapterStore::trim_host() {
  while (on_host_ > host_limit_) {
    const AdapterId id = oldest_in(Tier::host).value();
    Entry& entry = entries_.at(id);
    try {
      File(file_of(id), File::Mode::replace).write(0, entry.on_host.data(), entry.bytes);
    } catch (const std::runtime_error&) {
      std::error_code absent;
      std::filesystem::remove(file_of(id), absent);
      return;
    }
    leave_tier(id);
    entry.tier = Tier::disk;
  }
}

// Only this stream fills the pool, so the next block in that place waits for the work on this one.
void AdapterStore::leave_tier(AdapterId id) {
  Entry& entry = entries_.at(id);
  if (entry.tier == Tier::device) {
    stream_.wait_all(std::exchange(entry.fences, {}));
    taken_.erase(entry.offset);
  } else if (entry.tier == Tier::host) {
    on_host_ -= entry.bytes;
    entry.on_host = Bytes();
  } else {
    std::error_code absent;
    std::filesystem::remove(file_of(id), absent);
  }
}

std::optional<AdapterId> AdapterStore::oldest_in(Tier tier) const {
  std::optional<std::pair<int64_t, AdapterId>> oldest;
  for (const auto& [id, entry] : entries_) {
    if (entry.tier == tier && (!oldest || entry.last_use < oldest->first)) oldest = {entry.last_use, id};
  }
  return oldest ? std::optional(oldest->second) : std::nullopt;
}

}  // namespace troupe
