// The stand-in's device memory and pinned host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace troupe::standin {

struct Allocation {
  std::byte* data = nullptr;
  size_t bytes = 0;
  int gpu = 0;
  bool pinned = false;

  // `first` points into it.
  bool holds(const void* first, size_t count) const {
    return count <= bytes - static_cast<size_t>(static_cast<const std::byte*>(first) - data);
  }
};

// Each allocation is aligned to 256 bytes and no more than its size forces, and ends just before a page that
// cannot be touched. AddressSanitizer sees its exact bounds.
class Allocations {
 public:
  Allocations();

  // Full of NaNs in every floating-point type. Null if the host has no room.
  void* allocate(size_t bytes, int gpu, bool pinned);
  void release(const Allocation& allocation);

  const Allocation* find(const void* address) const;
  size_t device_bytes(int gpu) const;

  // Lets this thread, and those that it starts, touch device memory.
  void admit_this_thread() const;

  bool guards_device_memory() const { return key_ >= 0; }

 private:
  int key_;  // The protection key of device memory, or -1 where there are none.
  std::map<const std::byte*, Allocation> by_address_;
};

}  // namespace troupe::standin
