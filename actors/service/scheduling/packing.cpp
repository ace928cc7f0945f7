#include "actors/service/scheduling/packing.hpp"

#include <algorithm>
#include <optional>
#include <span>
#include <tuple>

namespace troupe::service {
namespace {

using Phase = Claim::Phase;

class Packer {
 public:
  Packer(int64_t slots, std::vector<Claim> claims, Turns turns) : slots_(slots), claims_(std::move(claims)) {
    moves_.turns = std::move(turns);
    std::ranges::sort(claims_, {}, [](const Claim& claim) {
      return std::tuple(-claim.priority, -claim.own_priority, claim.job_id);
    });
    for (const Claim& claim : claims_) {
      const bool waits = claim.phase == Phase::waiting;
      if (waits && claim.fewest > std::min(slots_, claim.quota)) continue;
      const bool has_room =
          waits ? moves_.turns.promised.contains(claim.job_id) : claim.phase == Phase::running;
      jobs_.push_back({&claim, &clients_[claim.client], has_room});
    }
    for (const Job& job : jobs_) {
      if (job.claim->job_id == moves_.turns.reserved_for && job.is_queued()) reserved_ = &job;
    }
  }

  // The second dealing sees every pre-emption of the first, so no job shrinks for slots that these bring.
  Moves run() {
    deal_fewest();
    if (pool_ < 0) evict(victims_among([](const Job&) { return true; }, -pool_).value_or(Victims{}));
    admits_ = true;
    deal();
    admits_ = false;
    deal();
    list_moves();
    moves_.turns.reserved_for = reserved_ != nullptr ? reserved_->claim->job_id : 0;
    return std::move(moves_);
  }

 private:
  struct Client {
    int64_t dealt = 0;       // At all priorities.
    int64_t dealt_here = 0;  // At the priority being dealt.
    int64_t held = 0;
    bool is_at_quota = false;
  };

  struct Job {
    bool is_queued() const { return claim->phase == Phase::waiting && !has_room; }

    const Claim* claim = nullptr;
    Client* client = nullptr;
    bool has_room = false;
    int64_t dealt = 0;
  };

  // One client's jobs of one priority that may want slots, the first at the back.
  using Queue = std::vector<Job*>;
  using Victims = std::vector<Job*>;

  void give(Job& job, int64_t slots) {
    job.dealt += slots;
    job.client->dealt += slots;
    if (job.claim->priority == priority_) job.client->dealt_here += slots;
    pool_ -= slots;
  }

  void deal_fewest() {
    pool_ = slots_;
    for (auto& [name, client] : clients_) client.dealt = 0;
    for (Job& job : jobs_) {
      job.dealt = 0;
      if (job.has_room) give(job, job.claim->fewest);
    }
  }

  void deal() {
    deal_fewest();
    for (auto first = jobs_.begin(); first != jobs_.end();) {
      priority_ = first->claim->priority;
      const auto last =
          std::find_if(first, jobs_.end(), [&](const Job& job) { return job.claim->priority != priority_; });
      if (!deal_among({first, last})) return;
      first = last;
    }
  }

  // Returns false at a job that holds up the queue.
  bool deal_among(std::span<Job> jobs) {
    for (auto& [name, client] : clients_) client.dealt_here = 0;
    std::map<const Client*, Queue> queues;
    for (size_t index = jobs.size(); index-- > 0;) {
      Job& job = jobs[index];
      job.client->dealt_here += job.dealt;
      queues[job.client].push_back(&job);
    }
    while (Job* job = next_among(queues)) {
      if (job->has_room) {
        give(*job, 1);
      } else if (!admit(*job)) {
        return false;
      }
    }
    return true;
  }

  bool wants_slots(const Job& job) const {
    if (!job.has_room) return admits_ && job.is_queued() && !job.client->is_at_quota;
    return pool_ > 0 && job.dealt < job.claim->most && job.client->dealt < job.claim->quota;
  }

  int64_t latest_turn_of(const Job& job) const {
    const auto found = moves_.turns.latest.find(job.claim->client);
    return found == moves_.turns.latest.end() ? 0 : found->second;
  }

  // Between equals a slot stays where it is, so that an odd one does not go to and fro.
  auto place_of(const Job& job) const {
    const bool holds_it = job.has_room && job.dealt < job.claim->slots;
    return std::tuple(job.client->dealt_here, !holds_it, latest_turn_of(job), job.claim->job_id);
  }

  Job* next_among(std::map<const Client*, Queue>& queues) const {
    Job* next = nullptr;
    for (auto& [client, queue] : queues) {
      while (!queue.empty() && !wants_slots(*queue.back())) queue.pop_back();
      if (!queue.empty() && (next == nullptr || place_of(*queue.back()) < place_of(*next)))
        next = queue.back();
    }
    if (next == nullptr || next->has_room || reserved_ == nullptr || reserved_->claim->priority != priority_)
      return next;
    const Queue& queue = queues.at(reserved_->client);
    return latest_turn_of(*next) > moves_.turns.reserved_at && !queue.empty() ? queue.back() : next;
  }

  // Returns false if the job holds up the queue. One that its quota stops holds up only its client's.
  bool admit(Job& job) {
    const Claim& claim = *job.claim;
    const auto is_own_and_lesser = [&](const Job& other) {
      return other.client == job.client && other.claim->own_priority < claim.own_priority;
    };
    const std::optional<Victims> own =
        victims_among(is_own_and_lesser, claim.fewest - (claim.quota - job.client->dealt));
    if (!own) {
      job.client->is_at_quota = true;
      moves_.at_quota.insert(claim.client);
      if (reserved_ != nullptr && reserved_->client == job.client) reserved_ = nullptr;
      return true;
    }
    int64_t missing = claim.fewest - pool_;
    for (const Job* victim : *own) missing -= victim->dealt;
    const std::optional<Victims> others = victims_among(
        [&](const Job& other) {
          return (other.claim->priority < claim.priority || is_own_and_lesser(other)) &&
                 std::ranges::count(*own, &other) == 0;
        },
        missing);
    if (!others) {
      hold_up(job);
      return false;
    }
    evict(*own);
    evict(*others);
    job.has_room = true;
    give(job, claim.fewest);
    moves_.turns.latest[claim.client] = ++moves_.turns.count;
    if (reserved_ == &job) reserved_ = nullptr;
    return true;
  }

  void hold_up(const Job& job) {
    moves_.first_waiting = job.claim->job_id;
    if (pool_ == 0 || (reserved_ != nullptr && reserved_->claim->priority >= job.claim->priority)) return;
    reserved_ = &job;
    moves_.turns.reserved_at = moves_.turns.count;
  }

  // Nothing if they cannot make up what is missing. Spares what it can: running jobs before promised ones,
  // then the most urgent, then the first slots of each client.
  template <class MayYield>
  std::optional<Victims> victims_among(const MayYield& may_yield, int64_t missing) {
    if (missing <= 0) return Victims{};
    std::map<std::tuple<bool, int64_t, int64_t, int64_t>, Job*> candidates;
    std::map<std::pair<const Client*, int64_t>, int64_t> slots_ahead;
    int64_t surplus = -missing;
    for (Job& job : jobs_) {
      if (!job.has_room || !may_yield(job)) continue;
      const Claim& claim = *job.claim;
      int64_t& ahead = slots_ahead[{job.client, claim.priority}];
      candidates[{claim.phase == Phase::waiting, -claim.priority, ahead, claim.job_id}] = &job;
      ahead += job.dealt;
      surplus += job.dealt;
    }
    if (surplus < 0) return std::nullopt;
    Victims victims;
    for (const auto& [place, job] : candidates) {
      if (job->dealt <= surplus) {
        surplus -= job->dealt;
      } else {
        victims.push_back(job);
      }
    }
    return victims;
  }

  void evict(const Victims& victims) {
    for (Job* job : victims) {
      give(*job, -job->dealt);
      job->has_room = false;
      if (job->claim->phase == Phase::running) moves_.preempt.push_back(job->claim->job_id);
    }
  }

  void list_moves() {
    int64_t free = slots_;
    const auto hold = [&](const Job& job, int64_t slots) {
      free -= slots;
      job.client->held += slots;
    };
    const auto take = [&](const Job& job, std::vector<Share>& shares) {
      const int64_t more = job.dealt - job.claim->slots;
      if (more > std::min(free, job.claim->quota - job.client->held)) return false;
      hold(job, more);
      shares.push_back({job.claim->job_id, job.dealt});
      return true;
    };
    for (const Job& job : jobs_) hold(job, job.claim->slots + job.claim->releasing);
    std::set<int64_t>& promised = moves_.turns.promised;
    promised.clear();
    for (const Job& job : jobs_) {
      if (!job.has_room || job.claim->phase != Phase::waiting) continue;
      if (!promised.empty() || !take(job, moves_.start)) promised.insert(job.claim->job_id);
    }
    for (const Job& job : jobs_) {
      if (!job.has_room || job.claim->phase != Phase::running) continue;
      if (job.dealt < job.claim->slots) moves_.shrink.push_back({job.claim->job_id, job.dealt});
      if (job.dealt > job.claim->slots && promised.empty()) take(job, moves_.grow);
    }
    moves_.free = free;
  }

  const int64_t slots_;
  std::vector<Claim> claims_;
  std::map<std::string, Client> clients_;
  std::vector<Job> jobs_;  // By priority, and then as each client orders its own.
  const Job* reserved_ = nullptr;
  Moves moves_;

  // Of the dealing that is under way.
  bool admits_ = false;
  int64_t priority_ = 0;
  int64_t pool_ = 0;
};

}  // namespace

Moves pack(int64_t slots, std::vector<Claim> claims, Turns turns) {
  return Packer(slots, std::move(claims), std::move(turns)).run();
}

}  // namespace troupe::service
