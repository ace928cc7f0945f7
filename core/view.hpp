// A borrowed matrix in host or device memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.hpp"
#include "core/partition.hpp"

namespace troupe {

// Row-major. A vector is one row. The default View stands for an absent operand.
struct View {
  void* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // Elements from one row to the next.

  static constexpr View matrix(void* data, DType dtype, int64_t rows, int64_t cols) {
    return {data, dtype, rows, cols, cols};
  }
  static constexpr View vector(void* data, DType dtype, int64_t size) { return matrix(data, dtype, 1, size); }

  template <class T>
  static constexpr View bytes_of(T* object) {
    return vector(object, DType::u8, sizeof(T));
  }

  constexpr bool present() const { return data != nullptr; }
  constexpr int64_t size() const { return rows * cols; }
  constexpr int64_t bytes() const { return size() * size_of(dtype); }
  constexpr bool contiguous() const { return stride == cols || rows <= 1; }

  template <class T>
  constexpr T* as() const {
    return static_cast<T*>(data);
  }

  template <class T>
  constexpr T* row(int64_t index) const {
    return as<T>() + index * stride;
  }

  constexpr View row_range(Range range) const {
    return {at(range.begin * stride), dtype, range.size(), cols, stride};
  }
  constexpr View col_range(Range range) const { return {at(range.begin), dtype, rows, range.size(), stride}; }

  // elements() and reshaped() need a contiguous view.
  constexpr View elements(Range range) const { return vector(at(range.begin), dtype, range.size()); }
  constexpr View reshaped(int64_t new_rows, int64_t new_cols) const {
    return matrix(data, dtype, new_rows, new_cols);
  }

  // The address that lies so many elements after the first.
  constexpr void* at(int64_t element) const { return as<std::byte>() + element * size_of(dtype); }
};

}  // namespace troupe
