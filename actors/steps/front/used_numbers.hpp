// The request numbers that have been seen, as ranges, so that a long run of them takes no more room.
#pragma once

#include <cstdint>
#include <iterator>
#include <map>

namespace troupe::steps::front {

// No number is negative.
class UsedNumbers {
 public:
  bool contains(int64_t number) const {
    const auto after = last_by_first_.upper_bound(number);
    return after != last_by_first_.begin() && std::prev(after)->second >= number;
  }

  // Beyond `most_gaps`, the lowest of the narrowest gaps counts as used.
  void add(int64_t number, int64_t most_gaps) {
    if (contains(number)) return;
    const auto added = last_by_first_.emplace(number, number).first;
    if (std::next(added) != last_by_first_.end() && gap_after(added) == 0) join_next(added);
    if (added != last_by_first_.begin() && gap_after(std::prev(added)) == 0) join_next(std::prev(added));
    if (std::ssize(last_by_first_) <= most_gaps + 1) return;
    auto narrowest = last_by_first_.begin();
    for (auto range = narrowest; std::next(range) != last_by_first_.end() && gap_after(narrowest) > 1;
         ++range) {
      if (gap_after(range) < gap_after(narrowest)) narrowest = range;
    }
    join_next(narrowest);
  }

  // These two need a number to have been added.
  int64_t first_gap() const { return last_by_first_.begin()->second + 1; }
  bool has_gap() const { return last_by_first_.size() > 1; }

 private:
  using Place = std::map<int64_t, int64_t>::iterator;

  static int64_t gap_after(Place range) { return std::next(range)->first - range->second - 1; }

  void join_next(Place range) {
    range->second = std::next(range)->second;
    last_by_first_.erase(std::next(range));
  }

  std::map<int64_t, int64_t> last_by_first_;
};

}  // namespace troupe::steps::front
