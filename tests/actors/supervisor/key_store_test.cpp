#include "actors/supervisor/key_store.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

namespace troupe::test {
namespace {

TEST(KeyStore, AnswersAQuestionForManyKeysOnceTheLastIsPutInAnyOrder) {
  EXPECT_TRUE(rc::check([] {
    std::vector<control::KeyValue> answers;
    KeyStore keys([&](int64_t, const control::Order& answer) {
      answers.push_back(std::get<control::KeyValue>(answer));
    });
    const int64_t count = *rc::gen::inRange(1, 15);
    // The second round shows that the first took its keys away.
    for (const std::string round : {"first ", "second "}) {
      std::vector<int64_t> events{count};  // That one is the question.
      std::vector<std::string> values;
      for (int64_t index = 0; index < count; ++index) {
        events.insert(events.begin() + *rc::gen::inRange<int64_t>(0, index + 2), index);
        values.push_back(round + std::to_string(index));
      }
      answers.clear();
      for (const int64_t event : events) {
        RC_ASSERT(answers.empty());
        event == count ? keys.get(0, {"key", count})
                       : keys.put("key/" + std::to_string(event), values[event]);
      }
      RC_ASSERT(answers.size() == 1U);
      RC_ASSERT(answers[0].values == values);
    }
  }));
}

TEST(KeyStore, KeepsASingleKeyForEveryRankThatAsks) {
  std::map<int64_t, std::string> answers;
  KeyStore keys([&](int64_t rank, const control::Order& answer) {
    answers[rank] = std::get<control::KeyValue>(answer).value;
  });
  keys.get(1, {"key"});
  keys.get(2, {"key"});
  keys.get(3, {"other"});
  keys.put("key", "value");
  keys.get(4, {"key"});
  EXPECT_EQ(answers, (std::map<int64_t, std::string>{{1, "value"}, {2, "value"}, {4, "value"}}));
}

}  // namespace
}  // namespace troupe::test
