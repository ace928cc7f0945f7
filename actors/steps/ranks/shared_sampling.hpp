// All clients' sampling requests, continued together a token at a time, each with its own adapter and rule.
#pragma once

#include <list>
#include <set>

#include "actors/steps/ranks/fair_turns.hpp"
#include "actors/steps/work.hpp"
#include "job/setup/resident_base.hpp"
#include "model/sampling/sampler.hpp"

namespace troupe {
class Tokenizer;
}

namespace troupe::steps {

class SharedSampling {
 public:
  // `tokenizer` may be null if no request has stop texts.
  SharedSampling(SamplerSize size, const PassLimits& limits, const Tokenizer* tokenizer);

  // Its task is a Sample. `pool_ranks` is the adapter's room on the device.
  void add(Work work, int64_t pool_ranks);

  // Answers Lost to one adapter's requests, or to all. Sequences that have begun end with their next token.
  void drop(std::optional<AdapterId> adapter = {});

  // The client that is owed the most, if there is anything to do.
  std::optional<std::string> neediest(const FairTurns& turns) const;

  // The two alternate, and start when there is anything to do.
  control::TenantOrder next_pass(FairTurns& turns);
  void take(std::span<const double> results);

 private:
  struct Request {
    Work work;
    int64_t pool_ranks = 0;
    std::vector<Completion> completions;
    int64_t begun = 0;
    int64_t ended = 0;

    const work::Sample& sample() const { return std::get<work::Sample>(work.task); }
    bool is_answered() const { return work.done == nullptr; }
    void answer(work::Result result);
  };
  struct Sequence {
    std::shared_ptr<Request> request;
    int64_t index = 0;
  };

  bool begin_next(const FairTurns& turns);
  bool stops(const Request& request, const Completion& completion) const;

  const PassLimits& limits_;
  const int64_t most_sequences_;
  const Tokenizer* tokenizer_;
  Sampler sampler_;
  std::list<std::shared_ptr<Request>> waiting_;  // Those with samples that have not begun, the oldest first.
  std::map<int64_t, Sequence> sequences_;        // The sampler's, by their places.
  int64_t places_ = 0;
};

}  // namespace troupe::steps
