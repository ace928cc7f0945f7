// Turns all adapters' work into one sequence of orders for the ranks, and their answers back into results.
// Different clients' rows share passes, and turns are fair by tokens.
#pragma once

#include <deque>

#include "actors/steps/ranks/protocol.hpp"
#include "actors/steps/ranks/shared_pass.hpp"
#include "actors/steps/ranks/shared_sampling.hpp"

namespace troupe::steps {

class PassScheduler {
 public:
  using Clock = std::chrono::steady_clock;

  struct Base {
    int64_t ranks = 1;
    PassLimits limits;
    SamplerSize sampler;
    const Tokenizer* tokenizer = nullptr;
    std::function<std::vector<TensorInfo>(const LoraShape&, bool with_moments)> tensors;
    std::function<Clock::time_point()> now = Clock::now;
  };

  PassScheduler(Base base, const Address<LingeringOver>& self, const BaseSupervisorAddress& supervisor,
                RanksBoard& board);

  void on(Work work);
  void on(RanksReady ready);
  void on(RanksLost);
  void on(RankAnswered answered);
  void on(LingeringOver over);

 private:
  struct Job {
    Work work;
    int64_t arrival = 0;
    // Of a Score.
    std::vector<Slice> slices;
    size_t ordered = 0;
    size_t answered = 0;
    reply::Scores scores;

    void finish(work::Result result);
  };
  using SharedJob = std::shared_ptr<Job>;

  struct Adapter {
    AdapterStart start;
    std::deque<SharedJob> queue;  // What has not been ordered in full.
    bool is_opening = false;
    std::optional<std::string> failure;
  };

  // A slice, and where its pieces start in their turns.
  struct Share {
    SharedJob job;
    size_t slice = 0;
    std::vector<int64_t> starts;
  };
  struct Order {
    control::TenantOrder::Kind kind = control::TenantOrder::Kind::open;
    std::vector<Share> shares;  // An order that is no pass has one, and a sampling pass none.
    std::map<int64_t, control::TenantResult> answers;  // By rank.
    Clock::time_point sent;
  };

  void close(Work work);
  void advance();
  // Orders what comes before the adapter's next rows.
  void order_steps(Adapter& adapter);
  bool order_step(const Adapter& adapter, const SharedJob& job);
  bool order_pass();
  bool order_scoring(const std::vector<Adapter*>& waiting);
  void send(control::TenantOrder order, std::vector<Share> shares);
  bool has_room() const { return attempt_ && std::ssize(orders_) < control::TenantOrder::window; }

  void linger();
  void conclude(const Order& order);
  void conclude_scoring(const Order& order);
  void conclude_opening(const Job& job, const std::string& error);

  const Base base_;
  const Address<LingeringOver>& self_;
  const BaseSupervisorAddress& supervisor_;
  RanksBoard& board_;

  std::optional<int64_t> attempt_;  // While the ranks are ready.
  std::map<AdapterId, Adapter> adapters_;
  std::set<AdapterId> busy_;  // Those with a queue.
  std::deque<SharedJob> closing_;
  std::deque<Order> orders_;  // That some rank has yet to answer.
  int64_t first_number_ = 0;  // Of those.
  int64_t arrivals_ = 0;
  // Those of the last scoring pass, for as long as a small pass is to wait for their next rows.
  std::set<AdapterId> expected_;
  Clock::duration last_pass_time_{};
  FairTurns turns_;
  std::optional<SharedSampling> sampling_;
};

}  // namespace troupe::steps
