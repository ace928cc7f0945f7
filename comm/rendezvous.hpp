// Where the members of a group leave their addresses for each other.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace troupe {

class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  virtual void put(const std::string& key, const std::string& value) = 0;

  // Blocks until some rank has put the key.
  virtual std::string get(const std::string& key) = 0;

  // The values of "NAME/0", "NAME/1" and so on. Blocks until all of them have been put. It may take them
  // away, so only one rank may ask, and only once.
  virtual std::vector<std::string> get_all(const std::string& name, int64_t count) {
    std::vector<std::string> values(count);
    for (int64_t index = 0; index < count; ++index) values[index] = get(name + "/" + std::to_string(index));
    return values;
  }

  // A barrier: blocks until all ranks have called it with this name. It has no time limit, so ranks wait for
  // a busy one here rather than in a collective.
  void meet(const std::string& name, int64_t rank, int64_t ranks) {
    put(name + "/" + std::to_string(rank), "");
    if (rank == 0) {
      get_all(name, ranks);
      put(name + "/all", "");
    } else {
      get(name + "/all");
    }
  }
};

}  // namespace troupe
