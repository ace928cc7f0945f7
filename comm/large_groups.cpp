#include "comm/large_groups.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/error.hpp"
#include "core/random.hpp"

namespace troupe {
namespace {

constexpr size_t most_ranks_named = 16;

}  // namespace

std::string key_of(const GroupSpec& group) {
  RandomKey hash(0);
  for (const int64_t member : group.members) hash = hash[member];
  return fmt::format("{}/{}/{:x}", group.name, group.members.at(0), hash.state);
}

std::string name_ranks(std::span<const int64_t> ranks) {
  if (ranks.size() <= most_ranks_named) return fmt::format("{}", fmt::join(ranks, ", "));
  return fmt::format("{}, ..., {}", fmt::join(ranks.first(3), ", "), ranks.back());
}

std::string list_by_rank(const std::vector<std::string>& texts) {
  std::vector<std::vector<int64_t>> alike;
  std::map<std::string_view, size_t> places;
  for (int64_t rank = 0; rank < std::ssize(texts); ++rank) {
    const size_t place = texts.size() <= most_ranks_named
                             ? alike.size()
                             : places.try_emplace(texts[rank], alike.size()).first->second;
    if (place == alike.size()) alike.emplace_back();
    alike[place].push_back(rank);
  }
  std::ranges::stable_sort(alike, {}, [](const std::vector<int64_t>& ranks) { return ranks.size(); });
  std::string lines;
  size_t left_out = 0;
  for (size_t place = 0; place < alike.size(); ++place) {
    const std::vector<int64_t>& ranks = alike[place];
    if (place + 1 >= most_ranks_named && place + 1 < alike.size()) {
      left_out += ranks.size();
    } else {
      lines +=
          fmt::format("\n  rank {}{}:{}", ranks[0],
                      ranks.size() > 1 ? fmt::format(" and {} more", ranks.size() - 1) : "", texts[ranks[0]]);
    }
  }
  return left_out == 0 ? lines : fmt::format("{}\n  and {} other ranks", lines, left_out);
}

std::string swap_parts(const GroupSpec& group, const std::string& parts, Rendezvous& rendezvous) {
  const std::string key = key_of(group);
  rendezvous.put(fmt::format("{}/from/{}", key, group.index), parts);
  if (group.index == 0) {
    const std::vector<std::string> all = rendezvous.get_all(key + "/from", group.size());
    const size_t size = parts.size() / group.size();
    for (int64_t member = 0; member < group.size(); ++member) {
      std::string received;
      for (const std::string& sent : all) {
        TROUPE_ASSERT(sent.size() == parts.size());
        received.append(sent, member * size, size);
      }
      rendezvous.put(fmt::format("{}/to/{}/0", key, member), received);
    }
  }
  return rendezvous.get_all(fmt::format("{}/to/{}", key, group.index), 1).at(0);
}

}  // namespace troupe
