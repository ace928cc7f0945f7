// Owned memory, from a Device.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "core/view.hpp"

namespace troupe {

// Buffers, and the tensors placed in them, start at multiples of this many bytes, as cuBLASLt assumes.
constexpr int64_t buffer_alignment = 256;

class Buffer {
 public:
  Buffer() = default;
  Buffer(View view, std::function<void(void*)> release)
      : view_(view), memory_(view.data, std::move(release)) {}

  // The whole buffer as one row.
  const View& view() const { return view_; }

 private:
  View view_;
  std::unique_ptr<void, std::function<void(void*)>> memory_;
};

}  // namespace troupe
