#include "actors/service/history.hpp"

#include <nlohmann/json.hpp>
#include <utility>

namespace troupe {

History::History(const Timetable& timetable, int64_t ranks, bool with_loss_scale, const std::string& earlier)
    : timetable_(timetable), with_loss_scale_(with_loss_scale), memory_(ranks) {
  if (earlier.empty()) return;
  const Json state = Json::parse(earlier);
  const auto sums_in = [](const Json& json) {
    return Sums{json.at("steps"), json.at("tokens"), json.at("seconds"), json.at("loss")};
  };
  sums_ = sums_in(state.at("sums"));
  since_entry_ = sums_in(state.at("sums_since_entry"));
  for (const Json& entry : state.at("log_history")) {
    entries_.push_back(entry.dump());
    if (entry.contains("eval_loss")) eval_loss_ = entry["eval_loss"];
  }
}

std::optional<LoggedStep> History::add(const control::StepDone& step) {
  for (Sums* sums : {&sums_, &since_entry_}) {
    *sums = {sums->steps + 1, sums->tokens + step.tokens, sums->seconds + step.seconds,
             sums->loss + step.loss};
  }
  if (!timetable_.logs_after(step.step)) return std::nullopt;
  const Sums covered = std::exchange(since_entry_, {});
  const LoggedStep logged{step, covered.loss / static_cast<double>(covered.steps),
                          static_cast<double>(covered.tokens) / covered.seconds};
  Json entry = entry_at(step.step, {{"loss", logged.loss},
                                    {"grad_norm", step.grad_norm},
                                    {"learning_rate", step.learning_rate},
                                    {"num_tokens", sums_.tokens},
                                    {"elapsed_seconds", sums_.seconds}});
  if (with_loss_scale_) entry["loss_scale"] = step.loss_scale;
  entries_.push_back(entry.dump());
  return logged;
}

void History::add(const control::EvaluationDone& evaluation) {
  entries_.push_back(
      entry_at(evaluation.step, {{"eval_loss", evaluation.loss}, {"eval_runtime", evaluation.seconds}})
          .dump());
  eval_loss_ = evaluation.loss;
}

bool History::ends_with_evaluation() const {
  if (entries_.empty()) return false;
  const Json last = Json::parse(entries_.back());
  return last.contains("eval_loss") && last["step"] == sums_.steps;
}

JobResult History::result(const std::filesystem::path& output_dir) const {
  return {output_dir, sums_.steps, sums_.tokens, sums_.seconds, sums_.loss / static_cast<double>(sums_.steps),
          eval_loss_};
}

std::string History::state() const {
  const auto to_json = [](const Sums& sums) {
    return Json{
        {"steps", sums.steps}, {"tokens", sums.tokens}, {"seconds", sums.seconds}, {"loss", sums.loss}};
  };
  return Json{{"sums", to_json(sums_)}, {"sums_since_entry", to_json(since_entry_)}, {"log_history", log()}}
      .dump();
}

void History::write(const std::filesystem::path& folder, bool finished) const {
  Json memory = Json::array();
  for (const control::Ready& rank : memory_) {
    memory.push_back({{"weights", rank.weights},
                      {"gradients", rank.gradients},
                      {"optimizer", rank.optimizer},
                      {"slots", rank.slots},
                      {"activations", rank.activations},
                      {"offloaded", rank.offloaded}});
  }
  Json entries = log();
  // transformers refuses a state with top-level keys of ours, so they go in the closing entry.
  if (finished) {
    entries.push_back(entry_at(sums_.steps, {{"train_loss", result({}).train_loss},
                                             {"train_runtime", sums_.seconds},
                                             {"num_tokens", sums_.tokens},
                                             {"global_batch_size", timetable_.global_batch()},
                                             {"rank_memory", memory}}));
  }
  write_json(folder / "trainer_state.json", {{"global_step", sums_.steps},
                                             {"max_steps", timetable_.steps()},
                                             {"epoch", timetable_.epochs_after(sums_.steps)},
                                             {"log_history", std::move(entries)}});
}

Json History::entry_at(int64_t step, const Json& fields) const {
  Json entry = {{"step", step}, {"epoch", timetable_.epochs_after(step)}};
  entry.update(fields);
  return entry;
}

Json History::log() const {
  Json entries = Json::array();
  for (const std::string& entry : entries_) entries.push_back(Json::parse(entry));
  return entries;
}

}  // namespace troupe
