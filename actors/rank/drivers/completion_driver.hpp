// Has a language model complete the held-out rows, and reports what it writes.
#pragma once

#include "actors/rank/drivers/driver_context.hpp"

namespace troupe {

class CompletionDriver final : public Driver {
 public:
  explicit CompletionDriver(DriverContext context)
      : context_(std::move(context)), sampler_(context_.sampler(context_.sampling_noise())) {}

  bool has_commands_left() const override { return !sampler_.is_idle() || next_row_ < rows(); }
  double learning_rate(int64_t /*updates_made*/) const override { return 0; }

  std::optional<Command> next(std::optional<int64_t> /*rows_fed*/) override {
    if (std::exchange(awaits_tokens_, true)) return std::nullopt;
    for (; next_row_ < rows() && sampler_.wants_prompts(); ++next_row_) {
      const std::vector<int32_t> prompt = context_.prompt_of(true, next_row_);
      sampler_.add({prompt, {next_row_, next_row_ + 1}, context_.room_after(prompt)});
    }
    Command command{.work = Command::Work::sample};
    command.give(sampler_.next_pass(), context_.data_ranks);
    return command;
  }

  std::optional<Figures> hear(std::span<const double> results) override {
    awaits_tokens_ = false;
    const bool streams = context_.assignment.completing.streams;
    sampler_.take(results, [&](int64_t row, const Completion& completion, bool is_whole) {
      if (!is_whole && !streams) return;
      const std::vector<int32_t>& ids = completion.ids;
      context_.report(control::Completed{
          row,
          {streams ? ids.end() - 1 : ids.begin(), ids.end() - (is_whole && !completion.is_cut ? 1 : 0)},
          is_whole});
    });
    return std::nullopt;
  }

 private:
  int64_t rows() const { return context_.store(true).rows(); }

  DriverContext context_;
  Sampler sampler_;
  int64_t next_row_ = 0;
  bool awaits_tokens_ = false;
};

}  // namespace troupe
