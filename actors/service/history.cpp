#include "actors/service/history.hpp"

#include <nlohmann/json.hpp>

#include "core/overloaded.hpp"
#include "io/json_file.hpp"

namespace troupe {

std::optional<LoggedStep> History::add(const control::StepDone& step) {
  for (Sums* sums : {&sums_, &since_entry_}) {
    *sums = {sums->steps + 1, sums->tokens + step.tokens, sums->seconds + step.seconds,
             sums->loss + step.loss};
  }
  if (!timetable_.logs_after(step.step)) return std::nullopt;
  const Sums covered = std::exchange(since_entry_, {});
  const LoggedStep logged{step, covered.loss / static_cast<double>(covered.steps),
                          static_cast<double>(covered.tokens) / covered.seconds};
  entries_.emplace_back(StepEntry{logged, sums_});
  return logged;
}

void History::add(const control::EvaluationDone& evaluation) {
  entries_.emplace_back(evaluation);
  eval_loss_ = evaluation.loss;
}

JobResult History::result(const std::filesystem::path& output_dir) const {
  return {output_dir, sums_.steps, sums_.tokens, sums_.seconds, sums_.loss / static_cast<double>(sums_.steps),
          eval_loss_};
}

void History::write(const std::filesystem::path& file, bool with_loss_scale) const {
  const auto entry_at = [&](int64_t step, const Json& fields) {
    Json entry = {{"step", step}, {"epoch", timetable_.epochs_after(step)}};
    entry.update(fields);
    return entry;
  };
  const auto to_json = Overloaded{
      [&](const StepEntry& entry) {
        const control::StepDone& last = entry.logged.last;
        Json json = entry_at(last.step, {{"loss", entry.logged.loss},
                                         {"grad_norm", last.grad_norm},
                                         {"learning_rate", last.learning_rate},
                                         {"num_tokens", entry.so_far.tokens},
                                         {"elapsed_seconds", entry.so_far.seconds}});
        if (with_loss_scale) json["loss_scale"] = last.loss_scale;
        return json;
      },
      [&](const control::EvaluationDone& entry) {
        return entry_at(entry.step, {{"eval_loss", entry.loss}, {"eval_runtime", entry.seconds}});
      },
  };
  Json log = Json::array();
  for (const auto& entry : entries_) log.push_back(std::visit(to_json, entry));
  Json memory = Json::array();
  for (const control::Ready& rank : memory_) {
    memory.push_back({{"weights", rank.weights},
                      {"gradients", rank.gradients},
                      {"optimizer", rank.optimizer},
                      {"slots", rank.slots},
                      {"activations", rank.activations},
                      {"offloaded", rank.offloaded}});
  }
  // transformers refuses a state with top-level keys of ours, so they go in the closing entry.
  log.push_back(entry_at(sums_.steps, {{"train_loss", result({}).train_loss},
                                       {"train_runtime", sums_.seconds},
                                       {"num_tokens", sums_.tokens},
                                       {"global_batch_size", timetable_.global_batch()},
                                       {"rank_memory", memory}}));
  write_json(file, {{"global_step", sums_.steps},
                    {"max_steps", timetable_.steps()},
                    {"epoch", timetable_.epochs_after(sums_.steps)},
                    {"log_history", log}});
}

}  // namespace troupe
