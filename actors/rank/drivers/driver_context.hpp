// What a driver that makes up its own documents needs of its rank.
#pragma once

#include <functional>

#include "actors/rank/drivers/driver.hpp"
#include "io/data/batches/row_order.hpp"
#include "model/plan/rank_plan.hpp"
#include "model/sampling/sampler.hpp"

namespace troupe {

struct DriverContext {
  // A row of a store whose rows end in an answer.
  struct Answered {
    std::vector<int32_t> ids;
    int64_t prompt = 0;  // Its tokens before the answer.

    std::span<const int32_t> answer() const { return std::span(ids).subspan(prompt); }
  };

  const TokenStore& store(bool held_out) const { return held_out ? order.eval_store() : order.train_store(); }
  Answered read(bool held_out, int64_t row) const;
  std::vector<int32_t> prompt_of(bool held_out, int64_t row) const;

  // The new tokens that a prompt has room for.
  int64_t room_after(const std::vector<int32_t>& prompt) const;

  // Dropout's keys lie below the steps, and no step has this number.
  RandomKey sampling_noise() const { return RandomKey(settings.seed)[INT64_MAX - 1]; }
  Sampler sampler(RandomKey noise) const {
    return {assignment.workload.sampler, data_ranks, plan.sampling.value().tape.rope_switch,
            assignment.completing.stop_ids, noise};
  }

  // The held-out rows or completions that go into one command.
  int64_t held_out_part() const { return settings.per_device_eval_batch_size * data_ranks; }

  // Makes a command of rows that have so many documents each. They are dealt as a store's rows would be.
  Command command_for(Command command, std::vector<Document> documents, int64_t per_row, bool held_out) const;

  const Settings& settings;
  const StepSchedule& schedule;
  const RankPlan& plan;
  const control::Assignment assignment;
  RowOrder order;
  const int64_t data_ranks;
  const std::function<void(const control::Report&)> report;
};

}  // namespace troupe
