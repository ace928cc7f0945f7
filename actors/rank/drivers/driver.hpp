// Decides what the ranks do, one command after another. Each rank has a driver of its own, and all must give
// the same commands. The trainer asks two commands ahead.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "comm/control/rank_protocol.hpp"
#include "config/step_schedule.hpp"
#include "core/document.hpp"
#include "core/saved_state.hpp"

namespace troupe {

// A pass, then an update, then a save, of which each is optional. Within one command they overlap.
struct Command {
  // Forward takes held-out rows. ForwardBackward takes training rows, and adds to the gradient.
  // Sample adds a token to each of some sequences.
  enum class Work { none, forward, forward_backward, sample };

  Work work = Work::none;
  int64_t step = 0;  // It keys dropout. For an evaluation, the step that it follows.
  int64_t epoch = 0;
  BatchAssignment batch;  // Places in that epoch's order. No micro-batch may pass the plan's capacity.
  Range mean_over;  // The rows whose targets divide the loss: all of this update's, or this evaluation's.
  bool updates = false;  // With the gradient since the last update.
  std::optional<SaveId> save;

  // If set, these take the place of the store's rows, and the driver hears their results.
  std::shared_ptr<const GivenBatches> given;
  int64_t longest_of_all = 0;  // Of a part of an evaluation: the longest document in any part, for LongRoPE.
  bool prepares_step = false;  // It has no backward pass, and yet is part of a training step.
  // In the step service. One that is no pass goes to the adapter owner alone, and is no round.
  std::shared_ptr<const control::TenantOrder> order;

  void give(GivenBatches batches, int64_t data_ranks) {
    batch = {{0, std::ssize(batches.turns)}, 1, data_ranks};
    given = std::make_shared<const GivenBatches>(std::move(batches));
  }

  bool has_pass() const { return work != Work::none; }
  bool is_forward_only() const { return work == Work::forward || work == Work::sample; }
  bool evaluates() const { return is_forward_only() && !prepares_step; }
  std::string name() const {
    if (order) return "a pass";
    return (evaluates() ? "the evaluation after step " : "step ") + std::to_string(step);
  }
};

// What a driver makes of the results of a whole step or evaluation.
struct Figures {
  NamedMetrics metrics;
  int64_t tokens = 0;  // Of a step.
  double loss = 0;     // Of an evaluation.
};

class Driver {
 public:
  virtual ~Driver() = default;

  // Once there are none, the trainer saves the model.
  virtual bool has_commands_left() const = 0;

  // Nothing, if the next needs more than so many rows of a job whose rows are fed.
  virtual std::optional<Command> next(std::optional<int64_t> rows_fed) = 0;

  virtual double learning_rate(int64_t updates_made) const = 0;

  // Whether the next command depends on an order that the supervisor has yet to send.
  virtual bool awaits_order() const { return false; }
  virtual void obey(control::AfterEvaluation /*order*/) {}
  virtual void obey(const control::Scored& /*order*/) {}
  virtual void obey(const std::shared_ptr<const control::TenantOrder>& /*order*/) {}

  // Gets the results of each command with given documents, in order. Returns figures for the last of a step
  // or an evaluation.
  virtual std::optional<Figures> hear(std::span<const double> /*results*/) { return std::nullopt; }

  // Makes the step that has been begun the last.
  virtual void end_after_this_step() {}
};

}  // namespace troupe
