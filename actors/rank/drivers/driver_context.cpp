#include "actors/rank/drivers/driver_context.hpp"

namespace troupe {

DriverContext::Answered DriverContext::read(bool held_out, int64_t row) const {
  const RowSize size = store(held_out).size(row);
  Answered answered{std::vector<int32_t>(size.tokens), size.tokens - size.targets};
  std::vector<int32_t> labels(size.tokens);
  store(held_out).read(row, answered.ids, labels);
  return answered;
}

std::vector<int32_t> DriverContext::prompt_of(bool held_out, int64_t row) const {
  Answered answered = read(held_out, row);
  answered.ids.resize(answered.prompt);
  return std::move(answered.ids);
}

int64_t DriverContext::room_after(const std::vector<int32_t>& prompt) const {
  return std::min(settings.max_completion_length, assignment.completing.max_length - std::ssize(prompt));
}

Command DriverContext::command_for(Command command, std::vector<Document> documents, int64_t per_row,
                                   bool held_out) const {
  const Program& program = command.is_forward_only() ? plan.evaluation : plan.training;
  BatchAssignment batch = held_out ? schedule.evaluation_batch() : schedule.whole_epoch();
  batch.rows = {0, std::ssize(documents) / per_row};
  GivenBatches given{.shares_prompts = program.tape.capacity.unshared > 0};
  for (int64_t turn = 0; turn < batch.micro_batches() * data_ranks; ++turn) {
    const Range own = batch.rows_of(turn / data_ranks, turn % data_ranks).scaled(per_row);
    given.turns.emplace_back(std::move_iterator(documents.begin() + own.begin),
                             std::move_iterator(documents.begin() + own.end));
  }
  command.give(std::move(given), data_ranks);
  return command;
}

}  // namespace troupe
