#include "job/rewards/python_rewards.hpp"

#include <spdlog/logger.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>

#include "job/rewards/reward_process.hpp"
#include "job/side_process.hpp"

namespace troupe {
namespace {

constexpr std::string_view reward_host_source =
#include <reward_host.inc>
    ;
constexpr std::string_view built_in_rewards_source =
#include <built_in_rewards.inc>
    ;

// The host's own imports must not find a module of the same name in the working folder.
constexpr const char* reward_host_bootstrap =
    "import sys; sys.path = [p for p in sys.path if p]; "
    "exec(compile(open(int(sys.argv[1])).read(), '<troupe>', 'exec'))";

// Makes the host write its threads' stacks, and end.
constexpr int stack_signal = SIGVTALRM;

// Imports may take longer than a short reward_timeout allows a call.
constexpr int64_t least_import_seconds = 600;

// As TRL's command sets it up.
constexpr int64_t overlong_from = 1024;
constexpr int64_t overlong_to = 1280;

class PythonRewards final : public RewardSource {
 public:
  PythonRewards(Settings settings, Environment environment, spdlog::logger& log, const std::stop_token& stop)
      : settings_(std::move(settings)), environment_(std::move(environment)), log_(log) {
    // Otherwise the order of a set of strings would differ in a resumed run.
    if (!environment_.get("PYTHONHASHSEED")) environment_.set("PYTHONHASHSEED", "0");
    try {
      start(stop);
    } catch (const RunError& error) {
      throw InputError("reward_funcs: {}", error.what());
    }
  }

  std::vector<std::string> names() const override { return names_; }

  RewardAnswer score(const RewardQuery& query, const std::stop_token& stop) override {
    Json completions = Json::array();
    for (const RewardQuery::Completion& completion : query.completions)
      completions.push_back({{"row", completion.row}, {"ids", completion.ids}, {"text", completion.text}});
    if (!process_) start(stop);
    const Json reply = call({{"completions", std::move(completions)},
                             {"global_step", query.steps_done},
                             {"max_steps", query.max_steps},
                             {"epoch", query.epoch}},
                            settings_.reward_timeout, stop);
    RewardAnswer answer{.metrics = reply.at("metrics").get<NamedMetrics>()};
    for (const Json& rewards : reply.at("rewards")) {
      std::vector<double>& numbers = answer.rewards.emplace_back();
      for (const Json& reward : rewards)
        numbers.push_back(reward.is_null() ? std::nan("") : reward.get<double>());
    }
    for (const Json& extra : reply.at("extras")) answer.extras.push_back(extra.dump());
    return answer;
  }

 private:
  void start(const std::stop_token& stop) {
    const std::optional<std::filesystem::path> python = find_program("python3", environment_);
    if (!python) throw RunError("there is no python3 on PATH; activate the functions' Python environment");
    std::error_code ignored;
    if (const std::string& folder = settings_.reward_funcs_dir;
        !folder.empty() && !std::filesystem::is_directory(folder, ignored))
      throw RunError("reward_funcs_dir {} is no folder; name the one that holds their modules", folder);
    const File source = File::in_memory("reward_host.py");
    source.write(0, reward_host_source.data(), std::ssize(reward_host_source));
    stacks_ = File::in_memory("the reward functions' stacks");
    process_.emplace(std::vector<std::string>{*python, "-u", "-c", reward_host_bootstrap,
                                              std::to_string(source.descriptor())},
                     environment_, std::vector{source.descriptor(), stacks_->descriptor()},
                     settings_.reward_funcs_dir, log_);
    const Json reply = call({{"paths", settings_.reward_funcs},
                             {"seed", settings_.seed},
                             {"timeout", settings_.reward_timeout},
                             {"stacks", stacks_->descriptor()},
                             {"stack_signal", stack_signal},
                             {"built_ins", built_in_rewards_source},
                             {"overlong", {overlong_from, overlong_to}}},
                            std::max(settings_.reward_timeout, least_import_seconds), stop);
    if (names_.empty()) names_ = reply.at("names").get<std::vector<std::string>>();
  }

  Json call(const Json& request, int64_t seconds, const std::stop_token& stop) {
    try {
      process_->ask(request);
      return await_answer(seconds, stop);
    } catch (...) {
      process_.reset();
      throw;
    }
  }

  // The host announces each function that it turns to, whose time starts then.
  Json await_answer(int64_t seconds, const std::stop_token& stop) {
    std::string running = "python3";
    Deadline deadline = deadline_after(seconds);
    while (std::optional<Json> reply = process_->receive(deadline, stop)) {
      if (reply->contains("error")) throw RunError("{}", reply->at("error").get<std::string>());
      if (reply->contains("warning")) {
        log_.warn(as_one_line(reply->at("warning").get<std::string>()));
      } else if (reply->contains("running")) {
        running = reply->at("running").get<std::string>();
        deadline = deadline_after(seconds) + std::chrono::seconds(reply->at("grace").get<int64_t>());
      } else {
        process_->set_idle();
        return std::move(*reply);
      }
    }
    if (const std::optional<std::string> end = process_->end())
      throw RunError("{} ended its process, which {}{}", running, *end, stacks());
    process_->end_with(stack_signal);
    throw RunError("{} took more than {} seconds; mend it, or raise reward_timeout{}", running, seconds,
                   stacks());
  }

  // What faulthandler wrote, without the host's frames, on lines of its own.
  std::string stacks() const {
    constexpr int64_t most_bytes = 16 << 10;
    std::string text(std::min(stacks_->size(), most_bytes), '\0');
    stacks_->read(0, text.data(), std::ssize(text));
    std::istringstream lines(as_utf8(std::move(text)));
    std::string kept;
    for (std::string line; std::getline(lines, line);) {
      if (!line.empty() && !line.starts_with("  File \"<troupe>") && !line.starts_with("  File \"<string>"))
        kept += "\n" + line;
    }
    return kept;
  }

  const Settings settings_;
  Environment environment_;
  spdlog::logger& log_;
  std::vector<std::string> names_;
  std::optional<File> stacks_;
  std::optional<RewardProcess> process_;
};

}  // namespace

std::unique_ptr<RewardSource> start_python_rewards(const Settings& settings, const Environment& environment,
                                                   spdlog::logger& log, const std::stop_token& stop) {
  if (std::ranges::count(settings.reward_funcs, "get_soft_overlong_punishment") > 0 &&
      settings.max_completion_length <= overlong_from) {
    log.warn(
        "get_soft_overlong_punishment is always 0 here, since it starts above {} tokens and "
        "max_completion_length is {}; write a function of your own for other lengths",
        overlong_from, settings.max_completion_length);
  }
  return std::make_unique<PythonRewards>(settings, environment, log, stop);
}

}  // namespace troupe
