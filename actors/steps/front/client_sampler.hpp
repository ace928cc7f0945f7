// The actor of one client's sampler. Its weights never change, so its requests need no order, and new ranks
// get them again as they were.
#pragma once

#include "actors/steps/front/protocol.hpp"

namespace troupe::steps::front {

class ClientSampler {
 public:
  ClientSampler(Context& context, Source source, Weights weights, const SamplerAddress& self)
      : context_(context), source_(std::move(source)), weights_(std::move(weights)), self_(self) {}

  void on(message::Draw draw);
  void on(message::WorkDone done);
  void on(message::End);
  bool has_ended() const { return has_ended_; }

 private:
  // It has its result when it lacks neither part.
  struct Pending {
    message::Draw draw;
    reply::Samples result;
    bool lacks_samples = true;
    bool lacks_scores = false;
    int64_t lost_attempts = 0;
  };

  void submit(const Pending& pending);
  void send(int64_t ticket, work::Task task) const;
  void resubmit();
  void finish(int64_t number, reply::Result result);
  void close();

  Context& context_;
  const Source source_;
  const Weights weights_;
  const SamplerAddress& self_;
  AdapterId adapter_ = 0;  // Zero while the ranks do not have the weights.
  std::map<int64_t, Pending> pending_;
  bool has_ended_ = false;
};

}  // namespace troupe::steps::front
