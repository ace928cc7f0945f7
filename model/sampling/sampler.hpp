// Decides which sequences each pass of sampling continues, on which data rank, and in which pages of its
// cache.
//
// Every rank has a Sampler for the whole job. All get the same prompts and the same results, so all agree on
// each pass without a message. The step service has only one, and sends the passes. A sequence starts as soon
// as there is room, and takes pages as it grows. If they run out, the youngest sequence of the owner that has
// the most gives up its own, and is computed again later.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>

#include "core/completion.hpp"
#include "core/document.hpp"

namespace troupe {

class Sampler {
 public:
  struct Prompt {
    std::vector<int32_t> ids;
    Range places;  // The numbers of its completions.
    int64_t max_new_tokens = 0;
    std::vector<RandomKey> noise;  // For each completion, if that is not to follow from its place.
    int64_t owner = 0;             // Places and pages are shared fairly between these.
    // A completion that gives up its pages starts anew. Computing its tokens again at once would round
    // otherwise.
    bool restarts = false;
  };

  // Hears each sequence after each of its tokens.
  using OnToken = std::function<void(int64_t place, const Completion& completion, bool is_whole)>;

  // Whether a sequence stops with its latest token, whose log-probability is NaN if the logits were not
  // finite.
  using Stops = std::function<bool(int64_t place, const Completion& completion)>;

  // A token's noise depends on `noise`, its sequence's place and its position alone. `rope_switch` is a
  // Tape's.
  Sampler(SamplerSize size, int64_t data_ranks, int64_t rope_switch, std::vector<int32_t> stop_ids,
          RandomKey noise);

  // It must fit within SamplerSize::longest, with at least one new token.
  void add(Prompt prompt);

  // Whether more prompts could start in the next pass.
  bool wants_prompts() const;
  bool is_idle() const;
  // Whether sequences wait for those on the other side of the switch to end.
  bool has_sidelined() const { return !waiting_[takes_long_ ? 0 : 1].empty(); }

  // The two alternate, and start while it is not idle. take() throws Divergence for logits that are not
  // finite.
  GivenBatches next_pass();
  void take(std::span<const double> results, const OnToken& on_token);
  // Like that, but `stops` takes the place of the stop ids and of the error.
  void take(std::span<const double> results, const Stops& stops, const OnToken& on_token);

 private:
  // Numbered things, such as pages. The last to be given back is taken first, so that few are ever touched.
  class Pool {
   public:
    explicit Pool(int64_t count);
    int64_t free() const { return std::ssize(free_); }
    int32_t take();
    void give_back(std::span<const int32_t> items) { free_.insert(free_.end(), items.begin(), items.end()); }

   private:
    std::vector<int32_t> free_;
  };

  // All tokens of a prompt but its last, which its completions on one rank share. They end at a page's end,
  // so no page has to be copied.
  struct Prefix {
    int64_t tokens = 0;
    CachePlace place;
    bool has_own_slot = false;  // Otherwise it leaves its state in its only sequence's.
  };

  struct Sequence {
    std::shared_ptr<const Prompt> prompt;
    int64_t place = 0;
    Completion completion;

    // While it runs.
    std::shared_ptr<Prefix> prefix;
    CachePlace cache;
    int64_t result = 0;  // Its row in the pass.

    int64_t length() const { return std::ssize(prompt->ids) + std::ssize(completion.ids); }
  };

  struct Replica {
    Pool pages;
    Pool slots;
    std::vector<Sequence> running;   // The oldest first.
    std::vector<Document> prefills;  // Of the next pass.
    int64_t prefill_tokens = 0;
  };

  std::deque<Sequence>& queue_for(const Sequence& sequence) { return waiting_[is_long(sequence) ? 1 : 0]; }
  bool is_long(const Sequence& sequence) const {
    return rope_switch_ > 0 && sequence.length() > rope_switch_;
  }
  bool has_running() const;
  void grow(Replica& replica);
  static int64_t victim_in(const Replica& replica);
  void evict(Replica& replica, int64_t index);
  int64_t running_of(int64_t owner) const;
  void make_room_for_newcomer(std::deque<Sequence>& queue);
  void bring_neediest_forward(std::deque<Sequence>& queue) const;
  bool admit(std::deque<Sequence>& queue, Replica& replica);
  static std::shared_ptr<Prefix> prefix_for(const Sequence& sequence, const Replica& replica);
  static void prefill(const Sequence& sequence, Replica& replica);
  static void release(Sequence& sequence, Replica& replica);
  void put_back(Replica& replica, int64_t index);

  const SamplerSize size_;
  const int64_t rope_switch_;
  const std::vector<int32_t> stop_ids_;
  const RandomKey noise_;
  std::vector<Replica> replicas_;
  // A pass has one set of rotary frequencies, so sequences on either side of the switch take turns.
  std::array<std::deque<Sequence>, 2> waiting_;
  bool takes_long_ = false;
  bool has_begun_ = false;
};

}  // namespace troupe
