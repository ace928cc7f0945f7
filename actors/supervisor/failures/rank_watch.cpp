#include "actors/supervisor/failures/rank_watch.hpp"

#include <fmt/format.h>

#include "core/overloaded.hpp"

namespace troupe {

RankWatch::RankWatch(const Settings& settings, bool on_gpus, Owner owner)
    : owner_(std::move(owner)),
      ranks_(settings.num_processes),
      keys_([this](int64_t rank, const control::Order& answer) {
        --ranks_.at(rank).questions;
        owner_.tell(rank, answer);
      }),
      watchdog_(settings, on_gpus) {}

void RankWatch::hear(int64_t rank, const control::Report& report) {
  if (const auto* pulse = std::get_if<control::Pulse>(&report)) return note_pulse(rank, *pulse);
  std::visit(Overloaded{[&](const control::PutKey& put) { keys_.put(put.key, put.value); },
                        [&](const control::GetKey& get) {
                          ++ranks_.at(rank).questions;
                          keys_.get(rank, get);
                        },
                        [&](const control::Ready& /*memory*/) {
                          ++ready_;
                          watchdog_.note_ready(rank);
                        },
                        [&](const control::Trying& trying) {
                          ranks_.at(rank).trial = trying.trial;
                          owner_.tell(rank, control::Noted{});
                        },
                        [&](const control::Failed& failed) { note_failure(rank, failed); },
                        [](const auto& /*for_the_owner*/) {}},
             report);
  watchdog_.note_progress(rank);
}

void RankWatch::note_pulse(int64_t rank, const control::Pulse& pulse) {
  if (const std::optional<std::string> complaint = watchdog_.hear(rank, pulse))
    note(Kind::stall, now(*complaint));
  if (ranks_.at(rank).questions > 0) watchdog_.note_progress(rank);
  if (const std::optional<std::string> complaint = watchdog_.find_stuck(rank))
    note(Kind::stall, now(*complaint));
  if (const std::optional<std::string> complaint = watchdog_.find_hung_kernel(rank))
    note_of_rank(rank, Kind::hung_kernel, now(*complaint));
}

void RankWatch::note_failure(int64_t rank, const control::Failed& failed) {
  using Cause = control::Failed::Cause;
  if (failed.cause == Cause::divergence) return;
  if (failed.cause == Cause::bad_link) return note(Kind::bad_link, failed.message);
  if (failed.cause == Cause::failed_self_check) return add({Kind::failed_self_check, failed.message, rank});
  if (failed.cause == Cause::bad_input && !all_are_ready()) return note(Kind::bad_input, failed.message);
  note_of_rank(rank, failed.cause == Cause::device_error ? Kind::device_error : Kind::error,
               fmt::format("rank {} failed {}: {}", rank, owner_.moment(), failed.message));
}

void RankWatch::note_death(int64_t rank, const std::string& how) {
  note_of_rank(rank, Kind::death, now(fmt::format("rank {} {}", rank, how)));
}

bool RankWatch::beat() {
  const std::map<int64_t, std::string> frozen = watchdog_.beat();
  for (const auto& [rank, complaint] : frozen) add({Kind::stall, now(complaint), rank});
  return !frozen.empty();
}

void RankWatch::note_of_rank(int64_t rank, Kind kind, std::string text) {
  if (const std::optional<Trial>& trial = ranks_.at(rank).trial)
    return add({Kind::fatal_trial, std::move(text), std::nullopt, *trial});
  add({kind, std::move(text), kind == Kind::error ? std::nullopt : std::optional(rank)});
}

void RankWatch::add(PostMortem::Finding finding) {
  if (post_mortem_.add(std::move(finding))) owner_.on_failure();
}

std::string RankWatch::failure() const {
  const PostMortem::Finding& cause = post_mortem_.cause().value();
  if (cause.kind == Kind::error || cause.kind == Kind::device_error) return cause.text;
  return fmt::format("{}. Each rank's recent calls:{}", cause.text, watchdog_.account());
}

}  // namespace troupe
