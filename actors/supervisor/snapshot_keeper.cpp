#include "actors/supervisor/snapshot_keeper.hpp"

#include <spdlog/logger.h>

#include <cmath>
#include <numeric>

#include "actors/protocol.hpp"

namespace troupe {
namespace {

constexpr double guessed_bytes_per_second = 1e9;
constexpr double seconds_after_failure = 60;
constexpr double longest_notice = 5;

// A copy to another machine takes the cores from ranks on the CPU, but only some of the network from GPUs.
constexpr double cost_of_copying_on_gpus = 0.1;

std::vector<int64_t> numbers_in(Range range) {
  std::vector<int64_t> numbers(range.size());
  std::iota(numbers.begin(), numbers.end(), range.begin);
  return numbers;
}

}  // namespace

std::optional<std::map<int64_t, std::vector<int64_t>>> Snapshot::sources() const {
  std::map<int64_t, std::vector<int64_t>> writers;
  for (int64_t writer = 0; writer < std::ssize(holders); ++writer) {
    if (holders[writer].empty()) return std::nullopt;
    writers[holders[writer].front()].push_back(writer);
  }
  return writers;
}

SnapshotKeeper::SnapshotKeeper(const StepSchedule& schedule, double least_seconds, int64_t bytes, Tell tell,
                               spdlog::logger& log, std::function<Clock::time_point()> now)
    : schedule_(schedule),
      least_seconds_(least_seconds),
      tell_(std::move(tell)),
      log_(log),
      now_(std::move(now)),
      interval_(std::max(least_seconds, thrift * static_cast<double>(bytes) / guessed_bytes_per_second)) {}

void SnapshotKeeper::begin_attempt(const machines::StartRanks& start,
                                   const std::map<int64_t, machines::Offer>& offers) {
  start_ = {.attempt = start.attempt, .gpus = start.gpus, .machines = start.machines};
  offers_ = offers;
  std::erase_if(offers_, [&](const auto& entry) { return start_.ranks_on(entry.first).empty(); });
  is_active_ = start.takes_snapshots;
  due_.reset();
  pending_.reset();
}

void SnapshotKeeper::wait_for(double seconds) {
  due_ = now_() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// The ranks have begun up to two further steps, and may be a step ahead of rank 0.
void SnapshotKeeper::note_step(const control::StepDone& step) {
  if (!due_) wait_for(interval_);
  if (!is_active_ || pending_ || now_() < *due_) return;
  const int64_t target =
      step.step + rounds_in_flight + 1 + std::llround(notice_ / std::max(step.seconds, 1e-4));
  if (target >= schedule_.steps() || schedule_.saves_after(target)) return;
  const SaveId save{target, false, begin_next()};
  for (const auto& [machine, offer] : offers_) tell_(machine, machines::TakeSnapshot{save});
}

machines::SnapshotPlace SnapshotKeeper::next_place() const {
  const bool is_first = !newest_ || newest_->place.attempt != start_.attempt;
  return {start_.attempt, is_first ? 0 : 1 - newest_->place.buffer};
}

int64_t SnapshotKeeper::begin_next() {
  return pending_.emplace(Pending{2 * ++numbers_ + next_place().buffer}).number;
}

void SnapshotKeeper::suspend() {
  is_active_ = false;
  pending_.reset();
}

void SnapshotKeeper::hear(const control::Saving& saving, const History& history,
                          const ObjectiveState& objective) {
  if (!pending_ || saving.save.snapshot != pending_->number) return;
  const Clock::time_point begun = now_();
  pending_->snapshot.emplace(
      Snapshot{saving.save.step, {start_.attempt, saving.save.buffer()}, saving.updates, history, objective});
  pending_->seconds = std::max(pending_->seconds, std::chrono::duration<double>(now_() - begun).count());
  advance();
}

void SnapshotKeeper::hear(const control::Saved& saved) {
  if (!pending_ || saved.save.snapshot != pending_->number) return;
  pending_->pieces.insert(pending_->pieces.end(), saved.pieces.begin(), saved.pieces.end());
  if (pending_->error.empty()) pending_->error = saved.error;
  pending_->seconds = std::max(pending_->seconds, saved.seconds);
  ++pending_->ranks_done;
  advance();
}

void SnapshotKeeper::advance() {
  if (pending_->ranks_done < std::ssize(start_.machines)) return;
  if (!pending_->error.empty()) return give_up();
  if (!pending_->snapshot) return;
  if (!std::exchange(pending_->is_copying, true)) order_copies();
  if (pending_->copies.empty()) commit();
}

void SnapshotKeeper::give_up() {
  if (pending_->error == control::TakeSnapshot::too_late) {
    notice_ = std::min(2 * notice_, longest_notice);
    wait_for(thrift * pending_->seconds);
  } else {
    warn_once("a failure may cost the steps since the last checkpoint, as no snapshot was taken",
              pending_->error);
    wait_for(std::max(interval_, seconds_after_failure));
  }
  pending_.reset();
}

// The job cannot outlast machine 0, so its part needs no copy. Another's goes to the nearest machine before
// it on another host, or else to the nearest.
void SnapshotKeeper::order_copies() {
  for (const int64_t machine : start_.machines) pending_->snapshot->holders.push_back({machine});
  std::vector<int64_t> ring;
  ring.reserve(offers_.size());
  for (const auto& [machine, offer] : offers_) ring.push_back(machine);
  const auto count = std::ssize(ring);
  for (int64_t index = 0; count > 1 && index < count; ++index) {
    if (ring[index] == 0) continue;
    const machines::Offer& own = offers_.at(ring[index]);
    const auto before = [&](int64_t steps) { return ring[(index + count - steps % count) % count]; };
    // Going back by a whole host's machines gives each of them another partner.
    int64_t steps = own.hardware.machines_on_host;
    while (steps < count && offers_.at(before(steps)).hardware.host == own.hardware.host) ++steps;
    pending_->copies.push_back({ring[index], before(steps < count ? steps : 1)});
  }
  pending_->copies_begun = now_();
  for (const Copy& copy : pending_->copies) {
    tell_(copy.to, machines::CopySnapshot{pending_->snapshot->place, pending_->number,
                                          offers_.at(copy.from).snapshot_endpoint,
                                          numbers_in(start_.ranks_on(copy.from))});
  }
}

void SnapshotKeeper::hear(int64_t machine, const machines::SnapshotMoved& copied) {
  if (!pending_ || copied.number != pending_->number) return;
  const auto copy = std::ranges::find(pending_->copies, start_.machines.at(copied.first_writer), &Copy::from);
  if (copy == pending_->copies.end()) return;
  if (copied.error.empty()) {
    for (const int64_t writer : numbers_in(start_.ranks_on(copy->from)))
      pending_->snapshot->holders[writer].push_back(machine);
  } else {
    warn_once(
        "the loss of a machine may cost the steps since the last checkpoint, as a snapshot was not copied",
        copied.error);
  }
  pending_->copies.erase(copy);
  advance();
}

void SnapshotKeeper::commit() {
  const double copying = std::chrono::duration<double>(now_() - pending_->copies_begun).count();
  const double cost = pending_->seconds + copying * (start_.gpus.empty() ? 1 : cost_of_copying_on_gpus);
  const bool replaces_older = newest_ && newest_->place.attempt != start_.attempt;
  newest_.emplace(std::move(*pending_->snapshot)).pieces = std::move(pending_->pieces);
  pending_.reset();
  log_.debug("Took a snapshot of step {} in {:.3f} s", newest_->step, cost);
  interval_ = std::max(least_seconds_, thrift * cost);
  wait_for(interval_);
  if (!replaces_older) return;
  for (const auto& [machine, offer] : offers_) tell_(machine, machines::DropOlderSnapshots{});
}

void SnapshotKeeper::note_lost(int64_t machine) {
  if (offers_.contains(machine)) suspend();
  if (!newest_) return;
  for (std::vector<int64_t>& holders : newest_->holders) std::erase(holders, machine);
}

void SnapshotKeeper::warn_once(const std::string& what, const std::string& reason) {
  if (warnings_.insert(what).second) log_.warn("{}: {}", what, reason);
}

}  // namespace troupe
