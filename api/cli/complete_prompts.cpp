#include "api/cli/complete_prompts.hpp"

#include <nlohmann/json.hpp>

#include "actors/supervisor/run_job.hpp"
#include "api/cli/job_arguments.hpp"
#include "job/setup/job_setup.hpp"

namespace troupe {

std::vector<std::vector<int32_t>> complete_prompts(const std::map<std::string, std::string>& settings,
                                                   const std::vector<std::vector<int32_t>>& prompts,
                                                   const std::vector<int32_t>& stop_ids,
                                                   int64_t max_new_tokens, const Environment& environment,
                                                   const decltype(JobRequest::on_tokens)& on_tokens) {
  const TemporaryFolder work(environment.temporary_folder());
  std::string rows;
  int64_t longest = 0;
  for (const std::vector<int32_t>& prompt : prompts) {
    rows += Json{{"input_ids", prompt}}.dump() + "\n";
    longest = std::max(longest, std::ssize(prompt));
  }
  write_file(work.path() / "prompts.jsonl", rows);
  std::map<std::string, std::string> all = settings;
  all.insert({{"eval_dataset_name", work.path() / "prompts.jsonl"},
              {"output_dir", work.path() / "output"},
              {"max_completion_length", std::to_string(max_new_tokens)},
              {"max_length", std::to_string(longest + max_new_tokens)},
              {"temperature", "0"},
              {"num_processes", "1"},
              {"save_strategy", "no"},
              {"max_restarts", "0"},
              {"log_level", "warning"},
              {"disable_tqdm", "true"}});
  GivenSettings given;
  for (const auto& [name, text] : all) given[name] = {text, "the command line"};

  std::vector<std::vector<int32_t>> completions(prompts.size());
  on_console(unreported(given), environment, [&](JobRequest& request, JobObserver& observer) {
    request.task = JobTask::predict;
    request.stop_ids = stop_ids;
    request.on_tokens = [&](int64_t row, std::span<const int32_t> ids, bool is_whole) {
      std::ranges::copy(ids, std::back_inserter(completions.at(row)));
      if (on_tokens) on_tokens(row, ids, is_whole);
    };
    run_job(request, observer);
  });
  return completions;
}

}  // namespace troupe
