// Whose turn it is: the client that has had the fewest tokens. One that was idle has saved none up.
#pragma once

#include <algorithm>
#include <map>
#include <string>

namespace troupe::steps {

class FairTurns {
 public:
  int64_t served(const std::string& client) const {
    const auto found = served_.find(client);
    return found == served_.end() ? clock_ : found->second;
  }

  // No client that has work has had fewer tokens than this one.
  void begin_turn_of(const std::string& client) {
    clock_ = served(client);
    std::erase_if(served_, [this](const auto& entry) { return entry.second <= clock_; });
  }

  void charge(const std::string& client, int64_t tokens) { served_[client] = served(client) + tokens; }

 private:
  int64_t clock_ = 0;
  std::map<std::string, int64_t> served_;  // Of those that are ahead of the clock.
};

}  // namespace troupe::steps
