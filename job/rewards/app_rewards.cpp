#include "job/rewards/app_rewards.hpp"

#include <algorithm>
#include <cmath>

#include "job/job_request.hpp"
#include "job/rewards/reward_process.hpp"

namespace troupe {
namespace {

class AppRewards final : public RewardSource {
 public:
  AppRewards(std::vector<AppReward> rewards, int64_t timeout) : timeout_(timeout) {
    for (AppReward& reward : rewards) rewards_.push_back(std::make_shared<AppReward>(std::move(reward)));
  }

  ~AppRewards() override {
    if (call_.valid()) call_.wait_until(deadline_);
  }

  std::vector<std::string> names() const override {
    std::vector<std::string> names;
    names.reserve(rewards_.size());
    for (const auto& reward : rewards_) names.push_back(reward->name);
    return names;
  }

  RewardAnswer score(const RewardQuery& query, const std::stop_token& stop) override {
    if (call_.valid()) await_call(stop);
    const auto shared = std::make_shared<const RewardQuery>(query);
    RewardAnswer answer;
    for (const auto& reward : rewards_) {
      if (stop.stop_requested()) throw JobStopped();
      std::packaged_task<std::vector<double>()> task([reward, shared] { return reward->function(*shared); });
      call_ = task.get_future();
      subject_ = "the reward function " + reward->name;
      deadline_ = deadline_after(timeout_);
      std::thread(std::move(task)).detach();
      await_call(stop);
      answer.rewards.push_back(checked_result(query.completions.size()));
    }
    return answer;
  }

 private:
  void await_call(const std::stop_token& stop) const {
    while (call_.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      if (stop.stop_requested()) throw JobStopped();
      if (std::chrono::steady_clock::now() > deadline_)
        throw RunError("{} took more than {} seconds; mend it, or raise reward_timeout", subject_, timeout_);
    }
  }

  std::vector<double> checked_result(size_t count) {
    std::vector<double> rewards;
    try {
      rewards = call_.get();
    } catch (const std::exception& error) {
      throw RunError("{} threw: {}", subject_, error.what());
    } catch (...) {
      throw RunError("{} threw something that is no std::exception", subject_);
    }
    const auto refuse = [&](const std::string& what) {
      throw RunError("{} returned {}; return a finite number or NaN for each of the {} completions", subject_,
                     what, count);
    };
    if (rewards.size() != count) refuse(fmt::format("{} rewards", rewards.size()));
    const auto infinite = std::ranges::find_if(rewards, [](double reward) { return std::isinf(reward); });
    if (infinite != rewards.end())
      refuse(fmt::format("{} at index {}", *infinite, infinite - rewards.begin()));
    return rewards;
  }

  const int64_t timeout_;
  std::vector<std::shared_ptr<AppReward>> rewards_;  // Shared with the calls' threads.
  // Of the latest call.
  std::future<std::vector<double>> call_;
  std::string subject_;
  Deadline deadline_;
};

}  // namespace

std::unique_ptr<RewardSource> start_app_rewards(std::vector<AppReward> rewards, int64_t timeout) {
  for (const AppReward& reward : rewards) {
    if (reward.name.empty())
      throw InputError("one of the app's rewards has no name; give it one for the log");
    if (!reward.function) throw InputError("the app's reward {} has no function; give it one", reward.name);
  }
  return std::make_unique<AppRewards>(std::move(rewards), timeout);
}

}  // namespace troupe
