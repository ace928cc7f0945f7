#include "actors/steps/front/client_sampler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

namespace troupe::steps::front {
namespace {

// Other work has its request's number for a ticket.
constexpr int64_t opening_ticket = -1;

work::Score scoring_of(const std::vector<int32_t>& prompt) {
  auto rows = std::make_shared<std::vector<ScoredRow>>();
  rows->push_back({{prompt.begin(), prompt.end() - 1},
                   {prompt.begin() + 1, prompt.end()},
                   std::vector<float>(prompt.size() - 1)});
  return {std::move(rows)};
}

}  // namespace

void ClientSampler::on(message::Draw draw) {
  Pending& pending = pending_[draw.number];
  if (draw.scored) {
    pending.lacks_scores = *draw.scored > 0;
    pending.result.prompt_log_probabilities.assign(draw.sample.prompt.size(),
                                                   std::numeric_limits<float>::quiet_NaN());
  }
  pending.draw = std::move(draw);
  submit(pending);
}

void ClientSampler::submit(const Pending& pending) {
  if (adapter_ == 0) {
    adapter_ = context_.new_adapter();
    send(opening_ticket,
         work::Open{{.shape = weights_.shape, .file = weights_.file ? weights_.file->string() : ""}});
  }
  if (pending.lacks_scores) send(pending.draw.number, scoring_of(pending.draw.sample.prompt));
  if (pending.lacks_samples) send(pending.draw.number, pending.draw.sample);
}

void ClientSampler::send(int64_t ticket, work::Task task) const {
  context_.scheduler.send(Work{adapter_, session_of(source_.id), std::move(task),
                               [self = self_, adapter = adapter_, ticket](work::Result result) {
                                 self.send(message::WorkDone{adapter, ticket, std::move(result)});
                               }});
}

void ClientSampler::on(message::WorkDone done) {
  if (done.adapter != adapter_) return;
  if (std::holds_alternative<work::Lost>(done.result)) return resubmit();
  const auto* failed = std::get_if<work::Failed>(&done.result);
  if (done.ticket == opening_ticket && failed != nullptr) {
    close();
    while (!pending_.empty()) finish(pending_.begin()->first, reply::Refusal{Cause::failure, failed->reason});
  }
  const auto found = pending_.find(done.ticket);
  if (found == pending_.end()) return;
  if (failed != nullptr) return finish(done.ticket, reply::Refusal{Cause::failure, failed->reason});

  Pending& pending = found->second;
  if (auto* samples = std::get_if<reply::Samples>(&done.result)) {
    pending.result.sequences = std::move(samples->sequences);
    pending.lacks_samples = false;
  } else {
    const std::vector<float>& scores = std::get<reply::Scores>(done.result).log_probabilities.at(0);
    std::copy_n(scores.rbegin(), *pending.draw.scored, pending.result.prompt_log_probabilities.rbegin());
    pending.lacks_scores = false;
  }
  if (!pending.lacks_samples && !pending.lacks_scores) finish(done.ticket, std::move(pending.result));
}

void ClientSampler::resubmit() {
  close();
  for (auto next = pending_.begin(); next != pending_.end();) {
    auto& [number, pending] = *next++;
    if (++pending.lost_attempts < context_.limits.attempts) {
      submit(pending);
      continue;
    }
    finish(number,
           reply::Refusal{Cause::failure,
                          fmt::format("the ranks ended {} times in a row during this request; see the "
                                      "service's log for why. The sampler can go on",
                                      pending.lost_attempts)});
  }
}

void ClientSampler::finish(int64_t number, reply::Result result) {
  pending_.erase(number);
  context_.desk.send(message::Finished{source_.id, number, std::move(result)});
}

void ClientSampler::close() {
  if (adapter_ != 0) context_.close(std::exchange(adapter_, 0), session_of(source_.id));
}

void ClientSampler::on(message::End) {
  close();
  has_ended_ = true;
}

}  // namespace troupe::steps::front
