#include "model/sampling/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/error.hpp"
#include "model/sampling/draw_tokens.hpp"

namespace troupe {
namespace {

constexpr int64_t page_size = SamplerSize::page_size;

}  // namespace

Sampler::Pool::Pool(int64_t count) : free_(count) { std::iota(free_.rbegin(), free_.rend(), 0); }

int32_t Sampler::Pool::take() {
  TROUPE_ASSERT(!free_.empty());
  const int32_t item = free_.back();
  free_.pop_back();
  return item;
}

Sampler::Sampler(SamplerSize size, int64_t data_ranks, int64_t rope_switch, std::vector<int32_t> stop_ids,
                 RandomKey noise)
    : size_(size),
      rope_switch_(rope_switch),
      stop_ids_(std::move(stop_ids)),
      noise_(noise),
      replicas_(data_ranks, {Pool(size.pages), Pool(size.slots)}) {
  TROUPE_ASSERT(size.sequences > 0 && size.slots >= size.sequences &&
                size.pages >= size.pages_in_sequence() && size.prefill + 2 >= size.longest);
}

void Sampler::add(Prompt prompt) {
  TROUPE_ASSERT(!prompt.ids.empty() && prompt.max_new_tokens > 0 &&
                std::ssize(prompt.ids) + prompt.max_new_tokens <= size_.longest);
  Sequence sequence{std::make_shared<const Prompt>(std::move(prompt))};
  for (sequence.place = sequence.prompt->places.begin; sequence.place < sequence.prompt->places.end;
       ++sequence.place)
    queue_for(sequence).push_back(sequence);
}

bool Sampler::wants_prompts() const {
  return std::ssize(waiting_[0]) + std::ssize(waiting_[1]) < size_.sequences * std::ssize(replicas_);
}

bool Sampler::has_running() const {
  return std::ranges::any_of(replicas_, [](const Replica& replica) { return !replica.running.empty(); });
}

bool Sampler::is_idle() const { return waiting_[0].empty() && waiting_[1].empty() && !has_running(); }

GivenBatches Sampler::next_pass() {
  for (Replica& replica : replicas_) grow(replica);
  if (!has_running() && waiting_[takes_long_ ? 1 : 0].empty()) takes_long_ = !takes_long_;

  // A prompt stays on one rank for as long as that has room, and the next goes to the emptiest.
  std::deque<Sequence>& queue = waiting_[takes_long_ ? 1 : 0];
  make_room_for_newcomer(queue);
  std::vector<Replica*> open;
  open.reserve(replicas_.size());
  for (Replica& replica : replicas_) open.push_back(&replica);
  while (!queue.empty() && !open.empty()) {
    bring_neediest_forward(queue);
    const auto emptiest =
        std::ranges::min_element(open, {}, [](const Replica* each) { return each->running.size(); });
    const std::shared_ptr<const Prompt> prompt = queue.front().prompt;
    bool has_room = true;
    while (has_room && !queue.empty() && queue.front().prompt == prompt) has_room = admit(queue, **emptiest);
    if (!has_room) open.erase(emptiest);
  }
  TROUPE_ASSERT(has_running());

  GivenBatches pass{.samples = true, .continues = std::exchange(has_begun_, true)};
  int64_t documents = 0;
  for (Replica& replica : replicas_) {
    std::vector<Document>& turn = pass.turns.emplace_back(std::exchange(replica.prefills, {}));
    replica.prefill_tokens = 0;
    for (Sequence& sequence : replica.running) {
      sequence.result = documents + std::ssize(turn);
      const std::vector<int32_t>& own = sequence.completion.ids;
      const Prompt& prompt = *sequence.prompt;
      turn.push_back({.ids = {own.empty() ? prompt.ids.back() : own.back()},
                      .targets = {0, 1},
                      .key = prompt.noise.empty() ? noise_[sequence.place]
                                                  : prompt.noise[sequence.place - prompt.places.begin],
                      .first_position = sequence.length() - 1,
                      .cache = sequence.cache,
                      .sequence = sequence.place});
      sequence.cache.from_slot = sequence.cache.to_slot;
    }
    documents += std::ssize(turn);
  }
  return pass;
}

// Gives each sequence a place for its last token.
void Sampler::grow(Replica& replica) {
  for (int64_t index = std::ssize(replica.running) - 1; index >= 0; --index) {
    if (is_long(replica.running[index]) != takes_long_) put_back(replica, index);
  }
  for (size_t index = 0; index < replica.running.size();) {
    Sequence& sequence = replica.running[index];
    if (sequence.cache.first + sequence.length() <= std::ssize(sequence.cache.pages) * page_size) {
      ++index;
    } else if (replica.pages.free() > 0) {
      sequence.cache.pages.push_back(replica.pages.take());
    } else {
      const int64_t victim = victim_in(replica);
      evict(replica, victim);
      if (std::cmp_less(victim, index)) --index;
    }
  }
}

// The oldest sequence always goes on, so all end in time.
int64_t Sampler::victim_in(const Replica& replica) {
  std::map<int64_t, int64_t> tokens;
  for (const Sequence& sequence : replica.running) tokens[sequence.prompt->owner] += sequence.length();
  int64_t victim = std::ssize(replica.running) - 1;
  for (int64_t index = victim; index > 0; --index) {
    if (tokens[replica.running[index].prompt->owner] > tokens[replica.running[victim].prompt->owner])
      victim = index;
  }
  return victim;
}

void Sampler::evict(Replica& replica, int64_t index) {
  if (replica.running[index].prompt->restarts) replica.running[index].completion = {};
  put_back(replica, index);
}

int64_t Sampler::running_of(int64_t owner) const {
  int64_t count = 0;
  for (const Replica& replica : replicas_)
    count += std::ranges::count(replica.running, owner,
                                [](const Sequence& sequence) { return sequence.prompt->owner; });
  return count;
}

// An owner with nothing running takes pages from one that has several sequences.
void Sampler::make_room_for_newcomer(std::deque<Sequence>& queue) {
  if (queue.empty()) return;
  bring_neediest_forward(queue);
  if (running_of(queue.front().prompt->owner) > 0) return;
  const int64_t needed = ceil_div(queue.front().length() - 1, page_size) + 1;
  const auto spare = [](const Replica& replica) {
    return replica.pages.free() - std::ssize(replica.running);
  };
  Replica& replica = *std::ranges::max_element(replicas_, {}, spare);
  while (spare(replica) < needed && replica.running.size() > 1) {
    const int64_t victim = victim_in(replica);
    if (running_of(replica.running[victim].prompt->owner) == 1) return;
    evict(replica, victim);
  }
}

// That is the first prompt of the owner with the fewest running sequences.
void Sampler::bring_neediest_forward(std::deque<Sequence>& queue) const {
  std::map<int64_t, int64_t> running;
  for (const Replica& replica : replicas_) {
    for (const Sequence& sequence : replica.running) ++running[sequence.prompt->owner];
  }
  const std::shared_ptr<const Prompt> next =
      std::ranges::min_element(queue, {}, [&](const Sequence& sequence) {
        return running[sequence.prompt->owner];
      })->prompt;
  if (next != queue.front().prompt)
    std::ranges::stable_partition(queue, [&](const Sequence& sequence) { return sequence.prompt == next; });
}

void Sampler::put_back(Replica& replica, int64_t index) {
  Sequence& sequence = replica.running[index];
  release(sequence, replica);
  queue_for(sequence).push_front(std::move(sequence));
  replica.running.erase(replica.running.begin() + index);
}

std::shared_ptr<Sampler::Prefix> Sampler::prefix_for(const Sequence& sequence, const Replica& replica) {
  if (!sequence.completion.ids.empty()) return nullptr;
  const auto sibling = std::ranges::find_if(replica.running, [&](const Sequence& other) {
    return other.prompt == sequence.prompt && other.prefix->has_own_slot;
  });
  return sibling == replica.running.end() ? nullptr : sibling->prefix;
}

bool Sampler::admit(std::deque<Sequence>& queue, Replica& replica) {
  Sequence& sequence = queue.front();
  const int64_t running = std::ssize(replica.running);
  std::shared_ptr<Prefix> prefix = prefix_for(sequence, replica);
  const bool is_new = prefix == nullptr;
  const int64_t tokens = is_new ? sequence.length() - 1 : 0;
  // Unless each running sequence could take one more page, the newcomer would soon be put back.
  if (running == size_.sequences || replica.prefill_tokens + tokens > size_.prefill ||
      replica.pages.free() < ceil_div(tokens, page_size) + 1 + running || replica.slots.free() == 0)
    return false;

  const int32_t slot = replica.slots.take();
  if (is_new) {
    const bool has_sibling =
        sequence.completion.ids.empty() && queue.size() > 1 && queue[1].prompt == sequence.prompt;
    prefix = std::make_shared<Prefix>(
        Prefix{.tokens = tokens, .has_own_slot = has_sibling && replica.slots.free() > 0});
    prefix->place.first = static_cast<int32_t>(round_up(tokens, page_size) - tokens);
    prefix->place.to_slot = prefix->has_own_slot ? replica.slots.take() : slot;
    while (std::ssize(prefix->place.pages) * page_size < tokens)
      prefix->place.pages.push_back(replica.pages.take());
  }
  sequence.cache = {prefix->place.pages, prefix->place.first, prefix->tokens > 0 ? prefix->place.to_slot : -1,
                    slot};
  sequence.cache.pages.push_back(replica.pages.take());
  sequence.prefix = std::move(prefix);
  if (tokens > 0) prefill(sequence, replica);
  replica.running.push_back(std::move(sequence));
  queue.pop_front();
  return true;
}

void Sampler::prefill(const Sequence& sequence, Replica& replica) {
  Document& document = replica.prefills.emplace_back(
      Document{.ids = sequence.prompt->ids, .cache = sequence.prefix->place, .sequence = sequence.place});
  document.ids.insert(document.ids.end(), sequence.completion.ids.begin(), sequence.completion.ids.end());
  document.ids.pop_back();
  replica.prefill_tokens += std::ssize(document.ids);
}

void Sampler::release(Sequence& sequence, Replica& replica) {
  const std::shared_ptr<Prefix> prefix = std::move(sequence.prefix);
  const bool is_last_user = prefix.use_count() == 1;
  replica.pages.give_back(
      std::span(sequence.cache.pages).subspan(is_last_user ? 0 : prefix->place.pages.size()));
  replica.slots.give_back({&sequence.cache.to_slot, 1});
  if (is_last_user && prefix->has_own_slot) replica.slots.give_back({&prefix->place.to_slot, 1});
}

void Sampler::take(std::span<const double> results, const OnToken& on_token) {
  const auto stops = [this](int64_t /*place*/, const Completion& completion) {
    if (!std::isfinite(completion.log_probabilities.back()))
      throw Divergence(
          "the model's logits are not finite; use bf16 or fp32, lower learning_rate, or check its weights");
    return std::ranges::count(stop_ids_, completion.ids.back()) > 0;
  };
  take(results, stops, on_token);
}

void Sampler::take(std::span<const double> results, const Stops& stops, const OnToken& on_token) {
  for (Replica& replica : replicas_) {
    for (Sequence& sequence : replica.running) {
      const std::span<const double> row = results.subspan(sequence.result * result_width, result_width);
      Completion& completion = sequence.completion;
      completion.ids.push_back(static_cast<int32_t>(row[drawn_id]));
      completion.log_probabilities.push_back(static_cast<float>(std::min(row[drawn_log_probability], 0.0)));
      const bool stopped = stops(sequence.place, completion);
      completion.is_cut = !stopped && std::ssize(completion.ids) == sequence.prompt->max_new_tokens;
      on_token(sequence.place, completion, stopped || completion.is_cut);
      if (stopped || completion.is_cut) release(sequence, replica);
    }
    std::erase_if(replica.running, [](const Sequence& sequence) { return sequence.prefix == nullptr; });
  }
}

}  // namespace troupe
