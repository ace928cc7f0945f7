#include "actors/service/history.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

namespace troupe {
namespace {

control::EvaluationDone evaluation_in(const Json& entry) {
  const auto number = [&](const char* key) {
    return entry.contains(key) ? std::optional(entry[key].get<double>()) : std::nullopt;
  };
  return {entry.at("step"), entry.at("eval_loss"), entry.at("eval_runtime"), number("eval_accuracy"),
          number("eval_f1")};
}

// A path need not be valid UTF-8, as JSON must.
Json as_text(const std::filesystem::path& path) {
  return Json::parse(Json(path.string()).dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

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
    if (entry.contains("eval_loss")) evaluations_.push_back(evaluation_in(entry));
  }
  if (!state.contains("best")) return;
  const Json& best = state["best"];
  best_ = {best.at("step"), best.at("metric"), best.at("checkpoint").get<std::string>()};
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
  Json entry = entry_at(evaluation.step, {{"eval_loss", evaluation.loss}});
  if (evaluation.accuracy) entry["eval_accuracy"] = *evaluation.accuracy;
  if (evaluation.f1) entry["eval_f1"] = *evaluation.f1;
  entry["eval_runtime"] = evaluation.seconds;
  entries_.push_back(entry.dump());
  evaluations_.push_back(evaluation);
}

// transformers refuses a state with top-level keys of ours, so they go in this entry.
void History::close() {
  Json memory = Json::array();
  for (const control::Ready& rank : memory_) {
    memory.push_back({{"weights", rank.weights},
                      {"gradients", rank.gradients},
                      {"optimizer", rank.optimizer},
                      {"slots", rank.slots},
                      {"activations", rank.activations},
                      {"offloaded", rank.offloaded}});
  }
  entries_.push_back(entry_at(sums_.steps, {{"train_loss", result({}).train_loss},
                                            {"train_runtime", sums_.seconds},
                                            {"num_tokens", sums_.tokens},
                                            {"global_batch_size", timetable_.global_batch()},
                                            {"rank_memory", memory}})
                         .dump());
}

bool History::continues(const std::string& earlier) const {
  const Json start = Json::parse(earlier).at("log_history");
  return start.size() <= entries_.size() &&
         std::equal(start.begin(), start.end(), entries_.begin(),
                    [](const Json& theirs, const std::string& ours) { return theirs.dump() == ours; });
}

bool History::ends_with_evaluation() const {
  return !evaluations_.empty() && evaluations_.back().step == sums_.steps;
}

JobResult History::result(const std::filesystem::path& output_dir) const {
  JobResult result{output_dir, sums_.steps, sums_.tokens, sums_.seconds,
                   sums_.loss / static_cast<double>(sums_.steps)};
  result.best = best_;
  if (evaluations_.empty()) return result;
  result.eval_loss = evaluations_.back().loss;
  result.eval_accuracy = evaluations_.back().accuracy;
  result.eval_f1 = evaluations_.back().f1;
  return result;
}

std::string History::state() const {
  const auto to_json = [](const Sums& sums) {
    return Json{
        {"steps", sums.steps}, {"tokens", sums.tokens}, {"seconds", sums.seconds}, {"loss", sums.loss}};
  };
  Json state{{"sums", to_json(sums_)}, {"sums_since_entry", to_json(since_entry_)}, {"log_history", log()}};
  if (best_)
    state["best"] = {{"step", best_->step}, {"metric", best_->metric}, {"checkpoint", as_text(best_->path)}};
  return state.dump();
}

void History::write(const std::filesystem::path& folder) const {
  write_json(folder / "trainer_state.json",
             {{"global_step", sums_.steps},
              {"max_steps", timetable_.steps()},
              {"epoch", timetable_.epochs_after(sums_.steps)},
              {"best_metric", best_ ? Json(best_->metric) : Json()},
              {"best_global_step", best_ ? Json(best_->step) : Json()},
              {"best_model_checkpoint", best_ ? as_text(best_->shown) : Json()},
              {"log_history", log()}});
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
