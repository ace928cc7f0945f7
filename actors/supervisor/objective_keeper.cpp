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
  scorer_.emplace(job, start_rewards(job.setup(), request, OutputFolder::staging_in(output_), observer),
                  std::move(on_rewards));
}

void ObjectiveKeeper::begin_attempt(control::Resumption& resumption) {
  if (!has_state()) return;
  tenths_reported_ = 0;
  unsent_.clear();
  state_.generations.clear();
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
  if (settings_.log_completions && job_.workload().trains) completions_.emplace(output_, resumption.step);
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
  if (completions_ && state_.generations.contains({step}))
    completions_->append(scorer_->lines_of(state_.generations.at({step})));
  state_.generations.erase({step + 1 - GenerationShape(settings_).steps()});
}

void ObjectiveKeeper::save(const std::filesystem::path& checkpoint) const {
  if (has_state()) state_.write(checkpoint, job_.description());
  if (completions_) completions_->sync();
}

}  // namespace troupe
