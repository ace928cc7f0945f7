#include "job/rewards/job_rewards.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "job/rewards/app_rewards.hpp"
#include "job/rewards/python_rewards.hpp"
#include "job/rewards/reward_model.hpp"

namespace troupe {
namespace {

class JoinedRewards final : public RewardSource {
 public:
  // A name that is taken gets _2, _3 and so on.
  void add(std::unique_ptr<RewardSource> source) {
    for (const std::string& name : source->names()) {
      std::string distinct = name;
      for (int number = 2; std::ranges::count(names_, distinct) > 0; ++number)
        distinct = fmt::format("{}_{}", name, number);
      names_.push_back(distinct);
    }
    sources_.push_back(std::move(source));
  }

  std::vector<std::string> names() const override { return names_; }

  void check(const std::string& row) override {
    for (const std::unique_ptr<RewardSource>& source : sources_) source->check(row);
  }

  // Only the Python functions have metrics and extras.
  RewardAnswer score(const RewardQuery& query, const std::stop_token& stop) override {
    RewardAnswer all;
    for (const std::unique_ptr<RewardSource>& source : sources_) {
      RewardAnswer answer = source->score(query, stop);
      std::ranges::move(answer.rewards, std::back_inserter(all.rewards));
      all.metrics.merge(answer.metrics);
      if (!answer.extras.empty()) all.extras = std::move(answer.extras);
    }
    return all;
  }

 private:
  std::vector<std::unique_ptr<RewardSource>> sources_;
  std::vector<std::string> names_;
};

}  // namespace

size_t count_rewards(const Settings& settings, size_t of_app) {
  const size_t count =
      (settings.reward_model_name_or_path.empty() ? 0 : 1) + settings.reward_funcs.size() + of_app;
  if (count == 0)
    throw InputError(
        "grpo has nothing to score its completions; give reward_funcs or reward_model_name_or_path");
  if (!settings.reward_weights.empty() && settings.reward_weights.size() != count) {
    throw InputError(
        "reward_weights has {} numbers, but the job has {} rewards; give one for the reward model, if there "
        "is one, and then one for each function",
        settings.reward_weights.size(), count);
  }
  return count;
}

JobRewards start_rewards(const JobSetup& setup, const JobRequest& request,
                         const std::filesystem::path& scratch, JobObserver& observer) {
  const Settings& settings = setup.settings;
  const bool has_model = !settings.reward_model_name_or_path.empty();
  const size_t count = count_rewards(settings, request.rewards.size());
  // The functions start first, since their faults show sooner than a model loads.
  std::unique_ptr<RewardSource> app = start_app_rewards(request.rewards, settings.reward_timeout);
  std::unique_ptr<RewardSource> python;
  if (!settings.reward_funcs.empty())
    python = start_python_rewards(settings, request.environment, observer.log(), request.stop);
  auto joined = std::make_unique<JoinedRewards>();
  if (has_model) joined->add(start_reward_model(setup, request, scratch, observer));
  if (python) joined->add(std::move(python));
  if (!request.rewards.empty()) joined->add(std::move(app));
  return {std::move(joined), weights_in(settings.reward_weights, count)};
}

}  // namespace troupe
