#include "comm/call_check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "comm/control/rank_protocol.hpp"
#include "comm/large_groups.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

bool is_same(const GroupSpec& a, const GroupSpec& b) { return a.name == b.name && a.members == b.members; }

class Playback {
 public:
  explicit Playback(const std::vector<CallList>& ranks)
      : ranks_(ranks), positions_(ranks.size()), group_numbers_(ranks.size()) {
    std::map<std::pair<std::string, std::vector<int64_t>>, size_t> numbers;
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      for (const GroupSpec& group : ranks[rank].groups)
        group_numbers_[rank].push_back(
            numbers.try_emplace({group.name, group.members}, numbers.size()).first->second);
    }
    arrived_.resize(numbers.size());
  }

  std::optional<std::string> run() {
    std::vector<int64_t> moved(ranks_.size());
    std::iota(moved.begin(), moved.end(), 0);
    while (!moved.empty()) {
      const int64_t rank = moved.back();
      moved.pop_back();
      if (next_call(rank) == nullptr || !arrive(rank)) continue;
      for (const int64_t member : next_group(rank).members) {
        ++positions_[member];
        moved.push_back(member);
      }
    }
    for (int64_t rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (next_call(rank) != nullptr) return describe_stall();
    }
    return std::nullopt;
  }

 private:
  const CallList::Call* next_call(int64_t rank) const {
    return positions_[rank] < ranks_[rank].calls.size() ? &ranks_[rank].calls[positions_[rank]] : nullptr;
  }

  const GroupSpec& next_group(int64_t rank) const { return ranks_[rank].groups.at(next_call(rank)->group); }
  size_t next_group_number(int64_t rank) const { return group_numbers_[rank].at(next_call(rank)->group); }

  // Returns whether the rank is the last to reach its next call, and all members agree on that.
  bool arrive(int64_t rank) {
    const GroupSpec& group = next_group(rank);
    const size_t number = next_group_number(rank);
    if (++arrived_[number] < group.size()) return false;
    arrived_[number] = 0;
    return std::ranges::all_of(group.members, [&](int64_t member) {
      const CallList::Call* other = next_call(member);
      return other != nullptr && other->text == next_call(rank)->text && next_group_number(member) == number;
    });
  }

  std::string describe_place(int64_t rank) const {
    if (next_call(rank) == nullptr) return "no further call";
    return fmt::format("call {}, {}, in the {} group of ranks {}", positions_[rank] + 1,
                       next_call(rank)->text, next_group(rank).name, name_ranks(next_group(rank).members));
  }

  std::string describe_stall() const {
    std::vector<std::string> places(ranks_.size());
    for (int64_t rank = 0; rank < std::ssize(ranks_); ++rank) places[rank] = " " + describe_place(rank);
    return list_by_rank(places);
  }

  const std::vector<CallList>& ranks_;
  std::vector<size_t> positions_;
  std::vector<std::vector<size_t>> group_numbers_;  // For each of a rank's groups, the same on all members.
  std::vector<int64_t> arrived_;                    // By that number: the members at the group's next call.
};

}  // namespace

void CallList::add(const GroupSpec& group, const Collective& call) {
  const size_t index = std::find_if(groups.begin(), groups.end(),
                                    [&](const GroupSpec& other) { return is_same(other, group); }) -
                       groups.begin();
  if (index == groups.size()) groups.push_back(group);
  calls.push_back({index, describe(call)});
}

std::optional<std::string> find_disagreement(const std::vector<CallList>& ranks) {
  return Playback(ranks).run();
}

void check_calls(const CallList& own, Axis world, Rendezvous& rendezvous) {
  if (world.size == 1) return;
  rendezvous.put(fmt::format("calls/{}", world.index), control::encode(own));
  if (world.index == 0) {
    std::vector<CallList> lists;
    for (const std::string& frame : rendezvous.get_all("calls", world.size))
      lists.push_back(control::decode_calls(frame));
    rendezvous.put("calls/verdict", find_disagreement(lists).value_or(""));
  }
  const std::string verdict = rendezvous.get("calls/verdict");
  if (verdict.empty()) return;
  throw InputError(
      "the ranks disagree on their collectives, which need one order, and in each group one kind, type and "
      "size. They would get this far:{}",
      verdict);
}

}  // namespace troupe
