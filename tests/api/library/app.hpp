// What the library's tests share: an app's options, its rows, and a record of its events.
#pragma once

#include <gmock/gmock.h>

#include <condition_variable>
#include <fstream>
#include <mutex>
#include <troupe/job.hpp>

#include "tests/harness/program.hpp"

namespace troupe::test {

using State = event::Ended::State;
using testing::HasSubstr;

// Of uneven lengths, and no two alike.
inline Row numbered_row(int64_t number) {
  std::vector<int32_t> ids(3 + number % 7);
  for (int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = static_cast<int32_t>((number / (i + 1) + i) % 30);
  return Row::tokens(ids);
}

class Events {
 public:
  void add(const JobUpdate& update) {
    const std::lock_guard lock(mutex_);
    all_.push_back(update);
    changed_.notify_all();
  }

  template <class Kind>
  std::vector<Kind> await(size_t count = 0) {
    std::unique_lock lock(mutex_);
    std::vector<Kind> found;
    const bool came = changed_.wait_for(lock, std::chrono::minutes(1), [&] {
      found.clear();
      for (const JobUpdate& update : all_) {
        if (const Kind* kind = std::get_if<Kind>(&update)) found.push_back(*kind);
      }
      return found.size() >= count;
    });
    if (!came) throw std::runtime_error("the events did not come");
    return found;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<JobUpdate> all_;
};

class App : public testing::Test {
 protected:
  static constexpr int64_t steps = 12;
  static constexpr int64_t batch = 4;

  JobOptions fed(const Flags& more = {}) {
    return {.settings = Flags{{"model_name_or_path", fixture("models/llama")},
                              {"output_dir", scratch_ / "out"},
                              {"use_cpu", "true"},
                              {"cpu_threads", "1"},
                              {"learning_rate", "0.01"},
                              {"max_steps", std::to_string(steps)},
                              {"max_length", "16"},
                              {"per_device_train_batch_size", std::to_string(batch)}} |
                        more,
            .feeds_rows = true,
            .on_event = [this](const JobUpdate& update) { events_.add(update); }};
  }

  // The same job, on the same rows in a file.
  JobOptions from_file(const Flags& more = {}) {
    std::string lines;
    for (int64_t number = 0; number < steps * batch; ++number) lines += numbered_row(number).json + "\n";
    JobOptions options = fed(Flags{{"dataset_name", scratch_.write("rows.jsonl", lines)},
                                   {"train_sampling_strategy", "sequential"}} |
                             more);
    options.feeds_rows = false;
    return options;
  }

  static void feed(Job& job, int64_t end = steps * batch) {
    for (int64_t number = job.rows_fed(); number < end; ++number) ASSERT_TRUE(job.feed(numbered_row(number)));
  }

  static void expect_success(Job& job) {
    const event::Ended ended = job.wait();
    EXPECT_EQ(ended.message, "");
    EXPECT_EQ(ended.state, State::succeeded);
  }

  std::string weights(const std::string& folder = "out") const {
    return read_file(scratch_ / folder / "model.safetensors");
  }

  void expect_weights_of_the_file_job(const Flags& more = {}) {
    Job job(from_file(more | Flags{{"output_dir", scratch_ / "expected"}}));
    expect_success(job);
    EXPECT_TRUE(weights() == weights("expected"));
  }

  Scratch scratch_;
  Events events_;
};

template <class Work>
std::string refusal_from(Work work) {
  try {
    work();
  } catch (const Refusal& refusal) {
    return refusal.what();
  }
  return "no refusal";
}

}  // namespace troupe::test
