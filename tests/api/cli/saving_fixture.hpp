// Jobs of the program that save checkpoints, each in a folder of its own.
#pragma once

#include <gtest/gtest.h>

#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {

class SavingJobs : public testing::Test {
 protected:
  using Names = std::set<std::string>;

  // Of the 7 rows an epoch has four batches, the last of them short.
  Flags job(const std::string& name, const Flags& more = {}) const {
    return fixture_job("qwen3") |
           Flags{{"output_dir", scratch_ / name},
                 {"per_device_train_batch_size", "2"},
                 {"learning_rate", "0.01"},
                 {"adam_epsilon", "1e-3"},
                 {"weight_decay", "0.1"},
                 {"warmup_steps", "2"},
                 {"max_steps", "10"},
                 {"logging_steps", "2"},
                 {"save_strategy", "steps"},
                 {"save_steps", "5"}} |
           more;
  }

  Ended run(const std::string& name, const Flags& more = {}) const {
    return run_program(command("train", job(name, more)));
  }

  testing::AssertionResult succeeds(const std::string& name, const Flags& more = {},
                                    std::initializer_list<std::string_view> parts = {}) const {
    return ends_with(0, run(name, more), parts);
  }

  testing::AssertionResult is_refused(const std::string& name, const Flags& more,
                                      std::initializer_list<std::string_view> parts) const {
    return ends_with(2, run(name, more), parts);
  }

  static testing::AssertionResult ends_with(int status, const Ended& ended,
                                            std::initializer_list<std::string_view> parts) {
    if (ended.status != status)
      return testing::AssertionFailure() << "status " << ended.status << ": " << ended.messages;
    return mentions(ended.messages, parts);
  }

  Flags from(const std::string& checkpoint) const {
    return {{"resume_from_checkpoint", scratch_ / checkpoint}};
  }

  testing::AssertionResult are_identical(const std::string& first, const std::string& second) const {
    if (timeless_log(scratch_ / first) != timeless_log(scratch_ / second))
      return testing::AssertionFailure()
             << timeless_log(scratch_ / first) << " and " << timeless_log(scratch_ / second);
    return testing::AssertionResult(read_tensors(scratch_ / first) == read_tensors(scratch_ / second))
           << "the weights differ";
  }

  Names checkpoints(const std::string& name) const {
    Names names = names_in(scratch_ / name);
    std::erase_if(names, [&](const std::string& entry) {
      return entry == ".cache" || !is_directory(scratch_ / name / entry);
    });
    return names;
  }

  void damage(const std::string& file) const {
    std::string bytes = read_file(scratch_ / file);
    bytes[bytes.size() - 40] ^= 1;
    write_file(scratch_ / file, bytes);
  }

  Scratch scratch_;
  const Flags latest_{{"resume_from_checkpoint", "latest"}};
};

}  // namespace troupe::test
