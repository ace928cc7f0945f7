#include <troupe/hooks.hpp>

#include "actors/rank/worker.hpp"
#include "api/library/app_hook.hpp"
#include "api/library/app_request.hpp"
#include "core/error.hpp"
#include "core/process.hpp"

namespace troupe {
inline namespace v1 {

std::optional<int> rank_main(int argc, char** argv,
                             const std::function<StepHooks(const std::string&)>& make_hooks) {
  const Environment environment = Environment::of_process();
  const std::optional<std::string> marked = environment.get(hooks_variable);
  const std::vector<std::string> words(argv, argv + argc);
  if (!marked || words.size() != 5 || words[1] != "rank") return std::nullopt;

  const auto make = [&] {
    std::vector<std::unique_ptr<Hook>> hooks;
    for (std::unique_ptr<StepHook>& hook : make_hooks(marked->substr(1))) {
      if (!hook) throw InputError("the function given to rank_main made a null hook");
      hooks.push_back(adopt(std::move(hook)));
    }
    return hooks;
  };
  harden_process();
  try {
    run_worker({words[3], std::stoll(words[2]), std::stoi(words[4])}, environment, make);
    return 0;
  } catch (const std::exception&) {
    // This happens only without a supervisor to tell.
    return 1;
  }
}

}  // namespace v1
}  // namespace troupe
