#include "actors/supervisor/objective_keeper.hpp"

#include <spdlog/logger.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "config/generation_shape.hpp"
#include "job/output/output_folder.hpp"

namespace troupe {

ObjectiveKeeper::ObjectiveKeeper(const PreparedJob& job, const JobRequest& request,
                                 std::filesystem::path output, JobObserver& observer,
                                 std::function<void()> on_rewards)
    : job_(job),
      settings_(job.setup().settings),
      output_(std::move(output)),
      log_(observer.log()),
      replayed_(request.generations) {
  if (settings_.goal() != Goal::grpo) return;
  for (const Split split : {Split::training, Split::held_out}) {
    if (logs_completions()) CompletionLog::check_place(output_, job.inputs().data.sources(split));
  }
  scorer_.emplace(job, start_rewards(job.setup(), request, OutputFolder::staging_in(output_), observer),
                  std::move(on_rewards));
}

void ObjectiveKeeper::begin_attempt(control::Resumption& resumption, const ObjectiveState* kept) {
  if (!has_state()) return;
  tenths_reported_ = 0;
  unsent_.clear();
  state_.generations.clear();
  if (kept != nullptr) state_ = *kept;
  if (!resumption.checkpoint.empty()) {
    const std::filesystem::path folder = output_ / resumption.checkpoint;
    if (std::optional<ObjectiveState> stored = ObjectiveState::read(folder, job_.description())) {
      state_ = std::move(*stored);
    } else {
      log_.warn(
          "{} in {} is missing or damaged, so {}", ObjectiveState::file_name, folder.string(),
          scorer_ ? "a generation that was under way is sampled anew" : "the reference is computed again");
    }
  }
  resumption.references = state_.references;
  if (!scorer_) return;
  scorer_->forget();
  if (replayed_ != nullptr) {
    for (const control::Generation& generation : *replayed_) state_.generations[generation.id] = {generation};
  }
  for (const auto& [id, pending] : state_.generations) {
    resumption.generations.push_back(pending.generation);
    pending.scored ? unsent_.push_back(*pending.scored) : scorer_->score(pending.generation);
  }
  if (!logs_completions()) return;
  const bool is_own =
      completions_ || (!resumption.checkpoint.empty() &&
                       std::filesystem::equivalent(output_ / resumption.checkpoint / "..", output_));
  if (const auto other = is_own ? std::nullopt : CompletionLog::set_aside(output_))
    log_.info("An earlier run's completions are now in {}", other->string());
  completions_.emplace(output_, resumption.step);
}

void ObjectiveKeeper::hear(control::ReferenceProgress progress) {
  const int64_t tenths = 10 * progress.rows_done / progress.rows;
  if (tenths > std::exchange(tenths_reported_, tenths))
    log_.info("Scored {} of {} rows under the reference", progress.rows_done, progress.rows);
}

void ObjectiveKeeper::hear(const control::Generation& generation) {
  state_.generations[generation.id] = {generation};
  scorer_.value().score(generation);
  if (replayed_ != nullptr) replayed_->push_back(generation);
}

std::vector<control::Scored> ObjectiveKeeper::take_scores() {
  if (!scorer_) return {};
  for (GenerationScorer::Result& result : scorer_->take_results()) {
    const control::GenerationId id = result.pending.generation.id;
    if (!result.error.empty())
      throw RunError("{} step {}, {}", id.held_out ? "in the evaluation after" : "for the completions of",
                     id.step, result.error);
    const auto unjudged =
        std::ranges::count_if(result.pending.rewards, [](double reward) { return std::isnan(reward); });
    if (unjudged > 0 && !std::exchange(has_warned_of_no_reward_, true))
      log_.warn("every reward function gave None for {} completions of step {}, so those teach nothing",
                unjudged, id.step);
    unsent_.push_back(*result.pending.scored);
    id.held_out ? void(state_.generations.erase(id))
                : void(state_.generations[id] = std::move(result.pending));
  }
  return std::exchange(unsent_, {});
}

void ObjectiveKeeper::note_step(int64_t step) {
  if (!scorer_) return;
  const int64_t steps = GenerationShape(settings_).steps();
  if (const auto begun = state_.generations.find({step}); begun != state_.generations.end()) {
    if (completions_) completions_->append(scorer_->lines_of(begun->second));
    warn_if_idle(begun->second, step + steps > job_.schedule().steps());
  }
  state_.generations.erase({step + 1 - steps});
}

void ObjectiveKeeper::warn_if_idle(const ObjectiveState::Pending& pending, bool is_last) {
  constexpr int64_t patience = 10;
  bool differs = false;
  bool teaches = false;
  for (size_t place = 0; place < pending.generation.completions.size(); ++place) {
    const bool counts = pending.scored.value().advantages[place] != 0;
    differs |= counts;
    teaches |=
        counts && !(settings_.mask_truncated_completions && pending.generation.completions[place].is_cut);
  }
  ++generations_;
  idle_generations_ = teaches ? 0 : idle_generations_ + 1;
  const bool all_were_idle = is_last && idle_generations_ == generations_;
  if (idle_generations_ != patience && !all_were_idle) return;
  log_.warn("the last {} generations teach nothing, since {}", idle_generations_,
            differs ? "mask_truncated_completions leaves out all that could; raise max_completion_length"
                    : "each prompt's completions have one reward; check the rewards, or sample more widely");
}

void ObjectiveKeeper::save(const ObjectiveState& state, const std::filesystem::path& checkpoint) const {
  if (has_state()) state.write(checkpoint, job_.description());
  if (completions_) completions_->sync();
}

}  // namespace troupe
