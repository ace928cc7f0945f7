// Plays the supervisor's part towards the trackers, with made-up steps.
#pragma once

#include <spdlog/logger.h>

#include <thread>

#include "job/line_sink.hpp"
#include "job/trackers/trackers.hpp"
#include "tests/api/cli/saving_fixture.hpp"

namespace troupe::test {

class TrackedJobs : public SavingJobs {
 protected:
  using Points = std::vector<std::pair<int64_t, double>>;

  // A step's loss is its number times the learning rate.
  static Points points_up_to(int64_t last, double rate = 1) {
    Points points;
    for (int64_t step = 1; step <= last; ++step) points.emplace_back(step, rate * static_cast<double>(step));
    return points;
  }

  // Starts a job from the log of its first steps, which were made at rate 1.
  void start(const Words& lineage, int64_t steps_done = 0, const Flags& flags = {}) {
    trackers_.reset();
    rewind_to(steps_done);
    settings_ = settings_of(Flags{{"learning_rate", "1"}} | flags_ | flags);
    trackers_.emplace(settings_, Environment(variables_), lineage, log_);
    trackers_->take_up(*history_);
  }

  void rewind_to(int64_t step) {
    history_.emplace(schedule_, 1, false);
    for (const auto& [number, loss] : points_up_to(step))
      history_->add(control::StepDone{.step = number, .loss = loss, .seconds = 1});
  }

  void train_to(int64_t last) {
    for (int64_t step = history_->steps_done() + 1; step <= last; ++step) {
      history_->add(control::StepDone{
          .step = step, .loss = settings_.learning_rate * static_cast<double>(step), .seconds = 1});
      if (trackers_) trackers_->follow(*history_);
    }
  }

  testing::AssertionResult comes_to_say(std::string_view text) {
    for (int turn = 0; turn < 6000 && !mentions(said_, {text}); ++turn) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      trackers_->follow(*history_);
    }
    return mentions(said_, {text});
  }

  Flags flags_;
  Flags variables_;
  std::string said_;
  spdlog::logger log_{"test",
                      std::make_shared<LineSink>([this, caller = std::this_thread::get_id()](
                                                     spdlog::level::level_enum, std::string_view text) {
                        EXPECT_EQ(std::this_thread::get_id(), caller);
                        said_.append(text) += '\n';
                      })};
  Settings settings_{.max_steps = 100'000, .logging_steps = 1};
  const StepSchedule schedule_{settings_, Mesh(settings_), 8, 8};
  std::optional<History> history_;
  std::optional<Trackers> trackers_;
};

}  // namespace troupe::test
