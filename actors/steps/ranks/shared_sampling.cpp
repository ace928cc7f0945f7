#include "actors/steps/ranks/shared_sampling.hpp"

#include <cmath>

#include "io/checksum.hpp"
#include "io/tokenizer/tokenizer.hpp"

namespace troupe::steps {
namespace {

// So many of a request's samples begin together, and share their prompt's tokens.
constexpr int64_t sample_group = 16;
// A pass reads all weights however few tokens it has, and its clients are charged for at least so many.
constexpr int64_t least_pass_tokens = 64;

}  // namespace

void SharedSampling::Request::answer(work::Result result) {
  if (!is_answered()) std::exchange(work.done, nullptr)(std::move(result));
}

SharedSampling::SharedSampling(SamplerSize size, const PassLimits& limits, const Tokenizer* tokenizer)
    : limits_(limits),
      most_sequences_(size.sequences * limits.data_ranks),
      tokenizer_(tokenizer),
      sampler_(size, limits.data_ranks, limits.rope_switch, {}, RandomKey(0)) {}

void SharedSampling::add(Work work, int64_t pool_ranks) {
  Request& request = *waiting_.emplace_back(std::make_shared<Request>(Request{std::move(work), pool_ranks}));
  request.completions.resize(request.sample().samples);
}

void SharedSampling::drop(std::optional<AdapterId> adapter) {
  const auto lose = [&](Request& request) {
    if (!adapter || request.work.adapter == *adapter) request.answer(work::Lost{});
  };
  for (const auto& [place, sequence] : sequences_) lose(*sequence.request);
  for (const std::shared_ptr<Request>& request : waiting_) lose(*request);
  waiting_.remove_if([](const std::shared_ptr<Request>& request) { return request->is_answered(); });
}

std::optional<std::string> SharedSampling::neediest(const FairTurns& turns) const {
  const std::string* best = nullptr;
  const auto consider = [&](const Request& request) {
    if (best == nullptr || turns.served(request.work.client) < turns.served(*best))
      best = &request.work.client;
  };
  for (const auto& [place, sequence] : sequences_) consider(*sequence.request);
  for (const std::shared_ptr<Request>& request : waiting_) consider(*request);
  return best == nullptr ? std::nullopt : std::optional(*best);
}

// The client that has the fewest sequences goes first, and none gets all places, so that a newcomer need not
// wait for a sequence to end. If its adapter has no room on the device, nobody passes it, or it might wait
// for ever.
bool SharedSampling::begin_next(const FairTurns& turns) {
  if (waiting_.empty() || std::ssize(sequences_) >= 2 * most_sequences_ || sampler_.has_sidelined())
    return false;
  std::map<std::string_view, int64_t> running;
  std::map<AdapterId, int64_t> room;
  for (const auto& [place, sequence] : sequences_) {
    ++running[sequence.request->work.client];
    room[sequence.request->work.adapter] = sequence.request->pool_ranks;
  }
  const auto next = std::ranges::min_element(waiting_, {}, [&](const std::shared_ptr<Request>& request) {
    return std::pair(running[request->work.client], turns.served(request->work.client));
  });
  Request& request = **next;
  room[request.work.adapter] = request.pool_ranks;
  int64_t pool_ranks = 0;
  for (const auto& [adapter, ranks] : room) pool_ranks += ranks;
  if (pool_ranks > limits_.pool_ranks) return false;

  const work::Sample& sample = request.sample();
  const int64_t most_own = most_sequences_ - most_sequences_ / 5;
  const int64_t count = std::min({sample_group, most_own, sample.samples - request.begun});
  if (running[request.work.client] + count > most_own) return false;
  Sampler::Prompt prompt{.ids = sample.prompt,
                         .places = {places_, places_ + count},
                         .max_new_tokens = sample.max_tokens,
                         .owner = static_cast<int64_t>(checksum_of_text(request.work.client)),
                         .restarts = true};
  while (places_ < prompt.places.end) {
    prompt.noise.push_back(RandomKey(sample.seed)[request.begun]);
    sequences_[places_++] = {*next, request.begun++};
  }
  sampler_.add(std::move(prompt));
  if (request.begun == sample.samples) waiting_.erase(next);
  return true;
}

control::TenantOrder SharedSampling::next_pass(FairTurns& turns) {
  while (begin_next(turns)) continue;
  control::TenantOrder order{.kind = control::TenantOrder::Kind::sample, .batches = sampler_.next_pass()};
  const int64_t weight = ceil_div(least_pass_tokens, order.batches.totals().tokens);
  for (const std::vector<Document>& turn : order.batches.turns) {
    std::vector<TenantRows>& tenants = order.tenants.emplace_back();
    for (const Document& document : turn) {
      const Request& request = *sequences_.at(document.sequence).request;
      const SamplingRule& rule = request.sample().rule;
      if (tenants.empty() || tenants.back().adapter != request.work.adapter ||
          tenants.back().sampling != rule) {
        const TenantRows last = tenants.empty() ? TenantRows{} : tenants.back();
        tenants.push_back({request.work.adapter,
                           {last.tokens.end, last.tokens.end},
                           {last.targets.end, last.targets.end},
                           {},
                           rule});
      }
      tenants.back().tokens.end += std::ssize(document.ids);
      tenants.back().targets.end += document.targets.size();
      turns.charge(request.work.client, weight * std::ssize(document.ids));
    }
  }
  return order;
}

bool SharedSampling::stops(const Request& request, const Completion& completion) const {
  const work::Sample& sample = request.sample();
  if (std::ranges::count(sample.stop_ids, completion.ids.back()) > 0) return true;
  size_t longest = 0;
  for (const std::string& text : sample.stop_texts) longest = std::max(longest, text.size());
  if (longest == 0) return false;
  // A text that was not there before ends in the last token.
  std::string tail;
  size_t last_size = 0;
  for (auto id = completion.ids.rbegin(); id != completion.ids.rend() && tail.size() < last_size + longest;
       ++id) {
    tail.insert(0, tokenizer_->decode_continuation({&*id, 1}));
    if (id == completion.ids.rbegin()) last_size = tail.size();
  }
  return std::ranges::any_of(sample.stop_texts,
                             [&](const std::string& text) { return tail.find(text) != std::string::npos; });
}

void SharedSampling::take(std::span<const double> results) {
  const auto judge = [this](int64_t place, const Completion& completion) {
    Request& request = *sequences_.at(place).request;
    if (!std::isfinite(completion.log_probabilities.back())) {
      request.answer(work::Failed{
          "the model's logits are not finite; sample from an earlier save, and lower the learning rate"});
      waiting_.remove(sequences_.at(place).request);
    }
    return request.is_answered() || stops(request, completion);
  };
  sampler_.take(results, judge, [this](int64_t place, const Completion& completion, bool is_whole) {
    if (!is_whole) return;
    const auto [request, index] = sequences_.extract(place).mapped();
    if (request->is_answered()) return;
    request->completions[index] = completion;
    if (++request->ended == request->sample().samples)
      request->answer(reply::Samples{std::move(request->completions)});
  });
}

}  // namespace troupe::steps
