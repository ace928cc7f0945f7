// Ranges, and the one rule for splitting things over ranks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace troupe {

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// [begin, end)
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(int64_t index) const { return begin <= index && index < end; }
  constexpr Range shifted(int64_t by) const { return {begin + by, end + by}; }
  constexpr Range scaled(int64_t by) const { return {begin * by, end * by}; }

  // The part of this range that lies in `bounds`. An empty result lies in `bounds` too.
  constexpr Range within(Range bounds) const {
    const int64_t first = std::clamp(begin, bounds.begin, bounds.end);
    return {first, std::clamp(end, first, bounds.end)};
  }

  bool operator==(const Range&) const = default;
};

// Where one of several runs lies, if they have these sizes and follow each other from 0.
constexpr Range run_of(std::span<const int64_t> sizes, int64_t index) {
  Range run;
  for (const int64_t size : sizes.first(index + 1)) run = {run.end, run.end + size};
  return run;
}

// A rectangle of a tensor. A one-dimensional tensor is a single row.
struct Box {
  Range rows;
  Range cols;

  constexpr int64_t size() const { return rows.size() * cols.size(); }
  bool operator==(const Box&) const = default;
};

// Splits `total` things into `parts` consecutive runs of whole grains. Sizes differ by at most one grain,
// the larger runs come first, and a run may be empty.
struct Partition {
  int64_t total = 0;
  int64_t parts = 1;
  int64_t grain = 1;

  constexpr Range operator[](int64_t part) const { return {start(part), start(part + 1)}; }
  constexpr int64_t largest() const { return start(1); }

 private:
  constexpr int64_t start(int64_t part) const {
    const int64_t grains = ceil_div(total, grain);
    return std::min(total, (grains / parts * part + std::min(part, grains % parts)) * grain);
  }
};

}  // namespace troupe
