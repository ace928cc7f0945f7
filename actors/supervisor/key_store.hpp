// The rendezvous of one attempt's ranks: the keys that they have put, and who waits for which.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace troupe {

class KeyStore {
 public:
  using Answer = std::function<void(int64_t rank, const std::string& value)>;

  explicit KeyStore(Answer answer) : answer_(std::move(answer)) {}

  void put(const std::string& key, const std::string& value) {
    values_[key] = value;
    while (const auto waiting = awaited_.extract(key)) answer_(waiting.mapped(), value);
  }

  void get(int64_t rank, const std::string& key) {
    const auto found = values_.find(key);
    if (found != values_.end()) return answer_(rank, found->second);
    awaited_.emplace(key, rank);
  }

 private:
  const Answer answer_;
  std::map<std::string, std::string> values_;
  std::multimap<std::string, int64_t> awaited_;
};

}  // namespace troupe
