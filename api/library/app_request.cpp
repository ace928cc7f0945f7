#include "api/library/app_request.hpp"

#include <dlfcn.h>

#include <csignal>

#include "comm/cuda_module.hpp"
#include "config/resolution.hpp"
#include "core/error.hpp"
#include "io/input_file.hpp"
#include "job/row_feed.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// It lies beside the library in a build tree.
fs::path installed_worker() {
  Dl_info library{};
  ::dladdr(reinterpret_cast<void*>(&installed_worker), &library);
  const fs::path folder = fs::weakly_canonical(library.dli_fname).parent_path();
  if (is_file(folder / "troupe")) return folder / "troupe";
  return (folder / TROUPE_PROGRAM_FROM_LIBRARY).lexically_normal();
}

AppReward app_reward_of(Reward reward) {
  if (!reward.function) return {std::move(reward.name)};
  return {std::move(reward.name), [function = std::move(reward.function)](const RewardQuery& query) {
            Reward::Query shown{{}, query.steps_done, query.max_steps, query.epoch};
            for (const RewardQuery::Completion& completion : query.completions)
              shown.completions.push_back({completion.row, completion.text, completion.ids});
            return function(shown);
          }};
}

}  // namespace

JobRequest request_of(const JobOptions& options, std::vector<Reward> rewards) {
  JobRequest request{.environment = Environment::of_process(), .saves_when_stopped = true};
  // Each rank would otherwise start a job of its own, and so on without end.
  if (request.environment.get(hooks_variable))
    throw InputError("this process was started as a rank; call troupe::rank_main first in main()");

  struct sigaction children {};
  ::sigaction(SIGCHLD, nullptr, &children);
  if (children.sa_handler == SIG_IGN || (children.sa_flags & SA_NOCLDWAIT) != 0)
    throw InputError("this process ignores SIGCHLD, which hides how its ranks end; restore the default");

  for (const auto& [name, text] : options.settings) request.settings[name] = {text, "the app"};
  request.settings = expand_settings(request.settings);
  if (options.feeds_rows) request.settings = settings_for_feeding(std::move(request.settings));
  const Settings settings = parse_settings(request.settings);
  if (settings.num_machines > 1)
    throw InputError("an app's job runs on one host; leave num_machines out, or use troupe train");
  if (!rewards.empty() && settings.goal() != Goal::grpo)
    throw InputError("the app gives rewards, but the objective is {}; set it to grpo", settings.objective);
  for (Reward& reward : rewards) request.rewards.push_back(app_reward_of(std::move(reward)));

  request.worker_program =
      fs::absolute(options.worker_program.empty() ? installed_worker() : options.worker_program);
  if (!is_file(request.worker_program)) {
    throw InputError("the troupe program is not at {}; install it with the library, or set worker_program",
                     request.worker_program.string());
  }
  if (!options.hooks) return request;
  request.rank_program = this_program();
  request.environment.set(hooks_variable, hooks_mark + *options.hooks);
  request.environment.set("TROUPE_CUDA_MODULE", cuda_module_of(request.worker_program, request.environment));
  return request;
}

}  // namespace troupe
