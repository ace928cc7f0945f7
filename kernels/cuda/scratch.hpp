// Owns the device memory that one stream's kernels use within a call.
#pragma once

#include <vector>

#include "core/device.hpp"

namespace troupe::cuda {

class Scratch {
 public:
  explicit Scratch(Device& device) : device_(device) {}

  // Every request gets the same memory, with any contents. A call must not ask for more at a smaller shape,
  // or preparing the largest would not be enough.
  template <class T>
  T* take(int64_t count) {
    return static_cast<T*>(take_bytes(count * static_cast<int64_t>(sizeof(T))));
  }

 private:
  void* take_bytes(int64_t bytes);

  Device& device_;
  // Each at least twice the one before. Outgrown ones stay, since enqueued work may use them.
  std::vector<Buffer> buffers_;
};

}  // namespace troupe::cuda
