// Where the members of a group leave their addresses for each other.
#pragma once

#include <cstdint>
#include <string>

namespace troupe {

class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  virtual void put(const std::string& key, const std::string& value) = 0;

  // Blocks until some rank has put the key.
  virtual std::string get(const std::string& key) = 0;

  // A barrier: blocks until all ranks have called it with this name. It has no time limit, so ranks wait for
  // a busy one here rather than in a collective.
  void meet(const std::string& name, int64_t rank, int64_t ranks) {
    const auto key_of = [&](int64_t member) { return name + "/" + std::to_string(member); };
    for (int64_t other = 1; rank == 0 && other < ranks; ++other) get(key_of(other));
    put(key_of(rank), "");
    get(key_of(0));
  }
};

}  // namespace troupe
