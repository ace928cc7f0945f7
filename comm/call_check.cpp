#include "comm/call_check.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "comm/control/rank_protocol.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

bool is_same(const GroupSpec& a, const GroupSpec& b) { return a.name == b.name && a.members == b.members; }

class Playback {
 public:
  explicit Playback(const std::vector<CallList>& ranks) : ranks_(ranks), positions_(ranks.size()) {}

  std::optional<std::string> run() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (int64_t rank = 0; rank < std::ssize(ranks_); ++rank) {
        while (complete_call_of(rank)) moved = true;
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

  bool complete_call_of(int64_t rank) {
    const CallList::Call* call = next_call(rank);
    if (call == nullptr) return false;
    const GroupSpec& group = next_group(rank);
    const bool agreed = std::all_of(group.members.begin(), group.members.end(), [&](int64_t member) {
      const CallList::Call* other = next_call(member);
      return other != nullptr && other->text == call->text && is_same(next_group(member), group);
    });
    if (!agreed) return false;
    for (const int64_t member : group.members) ++positions_[member];
    return true;
  }

  std::string describe_stall() const {
    std::string text;
    for (int64_t rank = 0; rank < std::ssize(ranks_); ++rank) {
      const CallList::Call* call = next_call(rank);
      text += call == nullptr ? fmt::format("\n  rank {}: no further call", rank)
                              : fmt::format("\n  rank {}: call {}, {}, in the {} group of ranks {}", rank,
                                            positions_[rank] + 1, call->text, next_group(rank).name,
                                            fmt::join(next_group(rank).members, ", "));
    }
    return text;
  }

  const std::vector<CallList>& ranks_;
  std::vector<size_t> positions_;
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
  const auto key_of = [](int64_t rank) { return fmt::format("calls/{}", rank); };
  if (world.index == 0) {
    std::vector<CallList> lists{own};
    for (int64_t rank = 1; rank < world.size; ++rank)
      lists.push_back(control::decode_calls(rendezvous.get(key_of(rank))));
    rendezvous.put("calls/verdict", find_disagreement(lists).value_or(""));
  } else {
    rendezvous.put(key_of(world.index), control::encode(own));
  }
  const std::string verdict = rendezvous.get("calls/verdict");
  if (verdict.empty()) return;
  throw InputError(
      "the ranks disagree on their collectives, which need one order, and in each group one kind, type and "
      "size. They would get this far:{}",
      verdict);
}

}  // namespace troupe
