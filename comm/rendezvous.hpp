// Where the members of a group leave their addresses for each other.
#pragma once

#include <string>

namespace troupe {

class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  virtual void put(const std::string& key, const std::string& value) = 0;

  // Blocks until some rank has put the key.
  virtual std::string get(const std::string& key) = 0;
};

}  // namespace troupe
