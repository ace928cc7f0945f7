// Has the ranks' sampler continue some ids, for the commands that make up their own prompts.
#pragma once

#include "job/job_request.hpp"

namespace troupe {

// `settings` name the model, and may add any others of `predict`. Returns each prompt's new ids, without its
// stop token. `on_tokens` is as in JobRequest, and may be empty.
std::vector<std::vector<int32_t>> complete_prompts(const std::map<std::string, std::string>& settings,
                                                   const std::vector<std::vector<int32_t>>& prompts,
                                                   const std::vector<int32_t>& stop_ids,
                                                   int64_t max_new_tokens, const Environment& environment,
                                                   const decltype(JobRequest::on_tokens)& on_tokens = {});

}  // namespace troupe
