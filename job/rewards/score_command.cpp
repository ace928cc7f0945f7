#include "job/rewards/score_command.hpp"

#include <csignal>
#include <cstdio>
#include <ext/stdio_filebuf.h>
#include <istream>
#include <nlohmann/json.hpp>

#include "comm/cuda_module.hpp"
#include "core/cpu/cpu_device.hpp"
#include "core/process.hpp"
#include "job/rewards/scorer.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "model/plan/rank_plan.hpp"

namespace troupe {
namespace {

Settings settings_for_scorer(const Json& texts) {
  GivenSettings given;
  for (const auto& [name, text] : texts.items()) given[name] = {text.get<std::string>(), "the job"};
  return parse_settings(given);
}

class LoadedRewardModel {
 public:
  LoadedRewardModel(const Json& assignment, const Environment& environment)
      : cpu_({.threads = assignment.at("gpu").is_null() ? assignment.at("threads").get<int>() : 1}) {
    const Settings settings = settings_for_scorer(assignment.at("settings"));
    if (const Json& gpu = assignment.at("gpu"); !gpu.is_null())
      gpu_ =
          load_cuda_module(environment).open({.gpu = gpu.get<int>(), .kernels = {gpu_choices_of(settings)}});
    scorer_.emplace(ModelConfig(assignment.at("config"), "config.json"),
                    WeightSources{.model = assignment.at("model").get<std::string>(),
                                  .adapter = assignment.at("adapter").get<std::string>(),
                                  .threads = assignment.at("threads").get<int>()},
                    settings, assignment.at("tokens").get<int64_t>(), gpu_ ? gpu_->device() : cpu_,
                    gpu_ ? gpu_->kernels() : cpu_kernels_);
  }

  Json score(const Json& request) {
    return scorer_->score(request.at("texts").get<std::vector<std::vector<int32_t>>>());
  }

 private:
  CpuDevice cpu_;
  CpuKernels cpu_kernels_;
  std::unique_ptr<CudaBackend> gpu_;
  std::optional<Scorer> scorer_;
};

}  // namespace

void run_scorer(const ScorerArguments& arguments, const Environment& environment) {
  // RewardProcess ends it with the job.
  for (const int signal : stop_signals) std::signal(signal, SIG_IGN);
  __gnu_cxx::stdio_filebuf<char> socket(arguments.descriptor, std::ios::in);
  std::istream requests(&socket);
  std::optional<LoadedRewardModel> model;
  for (std::string line; std::getline(requests, line);) {
    Json reply = Json::object();
    try {
      if (model) {
        reply["scores"] = model->score(Json::parse(line));
      } else {
        model.emplace(Json::parse(line), environment);
      }
    } catch (const std::exception& error) {
      reply = {{"error", error.what()}};
    }
    ::dprintf(arguments.descriptor, "%s\n",
              reply.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
  }
}

}  // namespace troupe
