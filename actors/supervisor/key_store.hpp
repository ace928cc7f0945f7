// The rendezvous of one attempt's ranks: the keys that they have put, and who waits for which.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "comm/control/rank_protocol.hpp"

namespace troupe {

class KeyStore {
 public:
  using Answer = std::function<void(int64_t rank, const control::Order& answer)>;

  explicit KeyStore(Answer answer) : answer_(std::move(answer)) {}

  void put(const std::string& key, const std::string& value) {
    values_[key] = value;
    while (auto waiting = awaited_.extract(key)) go_on(std::move(waiting.mapped()));
  }

  // A question with a count takes its keys away, so that barriers leave little behind.
  void get(int64_t rank, const control::GetKey& question) { go_on({rank, question}); }

 private:
  struct Waiting {
    int64_t rank = 0;
    control::GetKey question;
    std::vector<std::string> values;  // Those taken so far.
  };

  void go_on(Waiting waiting) {
    const control::GetKey question = waiting.question;
    if (question.count == 0) {
      const auto found = values_.find(question.key);
      if (found != values_.end()) return answer_(waiting.rank, control::KeyValue{found->second});
      awaited_.emplace(question.key, std::move(waiting));
      return;
    }
    while (std::ssize(waiting.values) < question.count) {
      const std::string key = question.key + "/" + std::to_string(waiting.values.size());
      const auto found = values_.extract(key);
      if (!found) {
        awaited_.emplace(key, std::move(waiting));
        return;
      }
      waiting.values.push_back(std::move(found.mapped()));
    }
    answer_(waiting.rank, control::KeyValue{.values = std::move(waiting.values)});
  }

  const Answer answer_;
  std::map<std::string, std::string> values_;
  std::multimap<std::string, Waiting> awaited_;  // By the next key that each needs.
};

}  // namespace troupe
