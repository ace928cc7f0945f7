#include "actors/supervisor/generation_scorer.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "comm/control/packed_json.hpp"
#include "model/objectives/advantages.hpp"

namespace troupe {

GenerationScorer::GenerationScorer(const PreparedJob& job, JobRewards rewards,
                                   std::function<void()> on_result)
    : job_(job),
      rewards_(std::move(rewards)),
      tokenizer_(job.inputs().tokenizer_folder()),
      on_result_(std::move(on_result)),
      thread_([this](const std::stop_token& stop) { work(stop); }) {
  for (const TokenStore& store : job.inputs().rows->stores()) {
    int64_t longest = 0;
    for (int64_t row = 1; row < store.rows(); ++row) {
      if (store.size(row).tokens > store.size(longest).tokens) longest = row;
    }
    rewards_.source->check(store.read_note(longest));
  }
}

void GenerationScorer::score(control::Generation generation) {
  const std::lock_guard lock(mutex_);
  waiting_.push_back(std::move(generation));
  asked_.notify_one();
}

std::vector<GenerationScorer::Result> GenerationScorer::take_results() {
  const std::lock_guard lock(mutex_);
  return std::exchange(results_, {});
}

void GenerationScorer::forget() {
  const std::lock_guard lock(mutex_);
  waiting_.clear();
  results_.clear();
  ++era_;
}

void GenerationScorer::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (asked_.wait(lock, stop, [this] { return !waiting_.empty(); })) {
    Result result{{std::move(waiting_.front())}};
    waiting_.pop_front();
    const int64_t era = era_;
    lock.unlock();
    try {
      judge(result.pending, stop);
    } catch (const std::exception& error) {
      result.error = error.what();
    }
    lock.lock();
    if (stop.stop_requested()) return;
    if (era != era_ && result.error.empty()) continue;
    results_.push_back(std::move(result));
    on_result_();
  }
}

std::string GenerationScorer::text_of(const Completion& completion) const {
  std::vector<int32_t> known = completion.ids;
  std::erase_if(known, [&](int32_t id) { return id >= tokenizer_.size() || tokenizer_.is_special(id); });
  return as_utf8(tokenizer_.decode(known));
}

void GenerationScorer::judge(ObjectiveState::Pending& pending, const std::stop_token& stop) const {
  const control::Generation& generation = pending.generation;
  const RowOrder& order = *job_.inputs().rows;
  const TokenStore& store = generation.id.held_out ? order.eval_store() : order.train_store();
  const int64_t steps_done = generation.id.step - (generation.id.held_out ? 0 : 1);
  RewardQuery query{.steps_done = steps_done,
                    .max_steps = job_.schedule().steps(),
                    .epoch = job_.schedule().epochs_after(steps_done)};
  for (const Completion& completion : generation.completions) {
    const int64_t row = generation.rows[std::ssize(query.completions) / generation.group()];
    query.completions.push_back({store.read_note(row), completion.ids, text_of(completion)});
  }
  RewardAnswer answer = rewards_.source->score(query, stop);

  std::vector<WeightedRewards> functions;
  for (const std::string& name : rewards_.source->names())
    functions.push_back({name, rewards_.weights.at(functions.size()), answer.rewards.at(functions.size())});
  const Settings& settings = job_.setup().settings;
  Advantages advantages(functions, generation.group(), settings.scale_rewards);
  if (!std::ranges::all_of(advantages.values,
                           [](double value) { return std::isfinite(static_cast<float>(value)); }))
    throw RunError("the rewards are too large to train on; scale them down, or lower reward_weights");
  advantages.metrics.merge(length_metrics(generation.completions));
  advantages.metrics.merge(answer.metrics);
  std::erase_if(advantages.metrics, [](const auto& metric) { return !std::isfinite(metric.second); });
  pending.scored = {generation.id, std::move(advantages.values), std::move(advantages.metrics)};
  pending.rewards = std::move(advantages.rewards);
  for (size_t place = 0; settings.log_completions && place < generation.completions.size(); ++place) {
    Json details{{"rewards", Json::object()}};
    for (const WeightedRewards& function : functions)
      details["rewards"][function.name] = function.values[place];
    if (!answer.extras.empty()) details["extra"] = Json::parse(answer.extras.at(place));
    pending.details.push_back(details.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
}

std::vector<Json> GenerationScorer::lines_of(const ObjectiveState::Pending& pending) const {
  const control::Generation& generation = pending.generation;
  const TokenStore& store = job_.inputs().rows->train_store();
  std::vector<Json> lines;
  for (int64_t place = 0; place < std::ssize(generation.completions); ++place) {
    const Completion& completion = generation.completions[place];
    const int64_t row = generation.rows[place / generation.group()];
    std::vector<int32_t> prompt(store.size(row).tokens);
    std::vector<int32_t> labels(prompt.size());
    store.read(row, prompt, labels);
    prompt.pop_back();
    Json& line = lines.emplace_back(Json{{"step", generation.id.step},
                                         {"prompt", Json::parse(store.read_note(row)).at("prompt")},
                                         {"completion", text_of(completion)},
                                         {"reward", pending.rewards[place]},
                                         {"advantage", pending.scored->advantages[place]}});
    if (!pending.details.empty()) line.update(Json::parse(pending.details[place]));
    line.update({{"prompt_ids", prompt},
                 {"completion_ids", completion.ids},
                 {"logprobs", completion.log_probabilities}});
  }
  return lines;
}

}  // namespace troupe
