#include "actors/steps/front/futures.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe::steps::front {
namespace {

// Roughly, with what it takes to keep it.
int64_t bytes_of(const reply::Result& result) {
  constexpr int64_t for_entry = 512;
  constexpr int64_t for_vector = 40;
  const auto of_vector = [](const auto& values) { return for_vector + 4 * std::ssize(values); };
  int64_t bytes = for_entry;
  if (const auto* refusal = std::get_if<reply::Refusal>(&result)) bytes += std::ssize(refusal->message);
  if (const auto* scores = std::get_if<reply::Scores>(&result)) {
    for (const std::vector<float>& row : scores->log_probabilities) bytes += of_vector(row);
  }
  if (const auto* samples = std::get_if<reply::Samples>(&result)) {
    bytes += of_vector(samples->prompt_log_probabilities);
    for (const Completion& one : samples->sequences)
      bytes += of_vector(one.ids) + of_vector(one.log_probabilities);
  }
  return bytes;
}

}  // namespace

void Futures::finish(const std::string& id, reply::Result result, Time now) {
  Entry& entry = entries_.at(id);
  entry.bytes = bytes_of(result);
  entry.result = std::make_shared<const reply::Result>(std::move(result));
  entry.place = unfetched_.insert(unfetched_.end(), {id, now});
  bytes_ += entry.bytes;
  if (!entry.waiters.empty()) mark_fetched(entry, now);
  while (!entry.waiters.empty()) answer_waiter(*entry.waiters.begin());
  while (bytes_ > limits_.result_bytes) forget((fetched_.empty() ? unfetched_ : fetched_).front().future);
}

void Futures::await(const std::string& id, std::chrono::milliseconds wait, Answer answer, Time now) {
  Entry& entry = entries_.at(id);
  if (entry.result) mark_fetched(entry, now);
  if (entry.result || wait.count() <= 0) return answer(reply::Outcome{entry.result});
  int64_t& of_session = waiters_by_session_[session_of(id)];
  if (of_session >= limits_.waiters_of_session || std::ssize(waiters_) >= limits_.waiters) {
    return answer(reply::Refusal{
        Cause::busy, fmt::format("too many calls wait for results (at most {} of a session, and {} in all); "
                                 "ask again soon",
                                 limits_.waiters_of_session, limits_.waiters)});
  }
  ++of_session;
  const WaiterKey key{now + std::min(wait, limits_.wait), ++last_waiter_};
  entry.waiters.insert(key);
  waiters_[key] = {id, std::move(answer)};
}

void Futures::mark_fetched(Entry& entry, Time now) {
  fetched_.splice(fetched_.end(), entry.is_fetched ? fetched_ : unfetched_, entry.place);
  entry.is_fetched = true;
  entry.place->since = now;
}

void Futures::answer_waiter(WaiterKey key) {
  const Waiter waiter = std::move(waiters_.extract(key).mapped());
  Entry& entry = entries_.at(waiter.future);
  entry.waiters.erase(key);
  --waiters_by_session_.at(session_of(waiter.future));
  waiter.answer(reply::Outcome{entry.result});
}

void Futures::forget(const std::string& id) {
  const auto node = entries_.extract(id);
  const Entry& entry = node.mapped();
  bytes_ -= entry.bytes;
  if (entry.bytes > 0) (entry.is_fetched ? fetched_ : unfetched_).erase(entry.place);
}

void Futures::end_session(const std::string& session, const reply::Refusal& refusal) {
  const auto result = std::make_shared<const reply::Result>(refusal);
  for (auto next = entries_.lower_bound(session);
       next != entries_.end() && next->first.starts_with(session);) {
    auto& [id, entry] = *next++;
    entry.result = result;
    while (!entry.waiters.empty()) answer_waiter(*entry.waiters.begin());
    forget(id);
  }
  waiters_by_session_.erase(session);
}

void Futures::expire(Time now) {
  while (next_deadline() <= now) answer_waiter(waiters_.begin()->first);
  while (!fetched_.empty() && now - fetched_.front().since > limits_.fetched_age)
    forget(fetched_.front().future);
  while (!unfetched_.empty() && now - unfetched_.front().since > limits_.unfetched_age)
    forget(unfetched_.front().future);
}

}  // namespace troupe::steps::front
