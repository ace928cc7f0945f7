// Plays the supervisor's part towards a job's rewards, with made-up completions.
#pragma once

#include <gmock/gmock.h>
#include <spdlog/logger.h>

#include "core/error.hpp"
#include "job/line_sink.hpp"
#include "job/rewards/job_rewards.hpp"
#include "tests/harness/program.hpp"
#include "tests/harness/silent_observer.hpp"

namespace troupe::test {

class ScoredJobs : public testing::Test, protected SilentObserver {
 protected:
  // A completion's ids are its bytes.
  static RewardQuery query_of(const Words& texts, const Json& row = {{"prompt", "Say: "}}) {
    RewardQuery query;
    for (const std::string& text : texts)
      query.completions.push_back({row.dump(), {text.begin(), text.end()}, text});
    return query;
  }

  void start(const Flags& flags) {
    rewards_ = {};
    request_.settings = given(Flags{{"objective", "grpo"},
                                    {"model_name_or_path", "model"},
                                    {"dataset_name", "rows.jsonl"},
                                    {"use_cpu", "true"},
                                    {"cpu_threads", "1"}} |
                              flags);
    setup_.emplace(request_, log_);
    said_.clear();
    rewards_ = start_rewards(*setup_, request_, scratch_.path(), *this);
  }

  RewardAnswer score(const RewardQuery& query, const std::stop_token& stop = {}) const {
    return rewards_.source->score(query, stop);
  }

  template <class Error, class Work>
  static std::string message_of(Work work) {
    try {
      work();
    } catch (const Error& error) {
      return error.what();
    }
    return "no error";
  }
  std::string refusal_of(const Flags& flags) {
    return message_of<InputError>([&] { start(flags); });
  }
  std::string failure_of(const RewardQuery& query) const {
    return message_of<RunError>([&] { score(query); });
  }

  spdlog::logger& log() override { return log_; }
  void on_reaching(const std::filesystem::path& folder) override {
    if (folder == forbidden_) throw InputError("{} is out of bounds", folder.string());
  }

  Scratch scratch_;
  std::string said_;
  std::stop_source stop_;
  std::function<void()> on_line_ = [] {};
  std::filesystem::path forbidden_;
  spdlog::logger log_{"test", std::make_shared<LineSink>([this](auto /*level*/, std::string_view line) {
                        said_.append(line).append("\n");
                        on_line_();
                      })};
  JobRequest request_{.environment = Environment::of_process(), .worker_program = TROUPE_PROGRAM};
  std::optional<JobSetup> setup_;
  JobRewards rewards_;
};

}  // namespace troupe::test
