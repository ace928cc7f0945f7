#include "actors/rank/trainer.hpp"

#include <algorithm>
#include <cmath>

#include "actors/rank/adapter_owner.hpp"
#include "model/plan/dry_run.hpp"
#include "model/scores.hpp"

namespace troupe {
namespace {

control::Predicted predictions_from(int64_t round, View scores, ProblemType problem) {
  control::Predicted predicted{round};
  std::vector<float> row(scores.cols);
  for (int64_t index = 0; index < scores.rows; ++index) {
    convert(scores.row_range({index, index + 1}).data, scores.dtype, row.data(), DType::f32, scores.cols);
    if (!std::ranges::all_of(row, [](float score) { return std::isfinite(score); }))
      throw Divergence("the model's scores are not finite; use bf16 or fp32, or check its weights");
    if (problem != ProblemType::single_label) {
      for (const double score : row)
        predicted.values.push_back(problem == ProblemType::regression ? score : 1 / (1 + std::exp(-score)));
      continue;
    }
    const auto best = std::ranges::max_element(row);
    double sum = 0;
    for (const float score : row) sum += std::exp(static_cast<double>(score) - *best);
    predicted.classes.push_back(best - row.begin());
    predicted.probabilities.push_back(1 / sum);
  }
  return predicted;
}

control::TenantResult tenant_result_of(const message::RoundDone& done) {
  control::TenantResult result{done.round.order->number};
  if (done.round.work == Command::Work::sample) result.drawn = done.results;
  if (done.scores)
    result.log_probabilities.assign(done.scores->as<float>(), done.scores->row<float>(done.scores->rows));
  return result;
}

control::Saved too_late_for(const SaveId& snapshot) {
  return {snapshot, {}, std::string(control::TakeSnapshot::too_late)};
}

}  // namespace

Trainer::Trainer(const Settings& settings, Driver& driver, const RankPlan& plan, Ticket hook_tickets,
                 const control::Resumption& resumption, bool rows_are_fed, const Directory& directory,
                 OnRound on_round, OnEnd on_end)
    : settings_(settings),
      driver_(driver),
      plan_(plan),
      hook_tickets_(hook_tickets),
      directory_(directory),
      on_round_(std::move(on_round)),
      on_end_(std::move(on_end)),
      step_(resumption.step),
      updates_(resumption.updates),
      rows_fed_(rows_are_fed ? std::optional<int64_t>(0) : std::nullopt),
      step_saved_(step_) {}

void Trainer::on(message::Start /*start*/) {
  last_round_end_ = std::chrono::steady_clock::now();
  begin_rounds();
  end_if_idle();
}

void Trainer::on(const message::RoundDone& done) {
  const message::Round round = take(in_flight_).value();
  // Rows that only keep their place have no target.
  const LoadBalance balance =
      load_balance_of(plan_.training.tape.routers, done.routes, done.round_totals.tokens);
  const double loss =
      done.totals.loss / static_cast<double>(std::max<int64_t>(done.round_totals.targets, 1)) +
      loss_in(done.results) + balance.weighted_loss;
  check(round, done, loss);
  if (round.order) {
    on_round_(tenant_result_of(done));
    return begin_rounds();
  }
  const kernel::UpdateState& update = done.update;
  updates_ = {update.updates, update.loss_scale, update.spent_credit, update.clean_steps};
  if (done.scores)
    on_round_(predictions_from(round.index, *done.scores, plan_.evaluation.tape.needs.problem));
  const std::optional<Figures> figures = round.given ? driver_.hear(done.results) : std::nullopt;
  begin_rounds();
  if (!done.scores) report(done, loss, balance, figures);
  if (round.save) announce(*round.save);
  report_saves();
  end_if_idle();
}

void Trainer::report(const message::RoundDone& done, double loss, const LoadBalance& balance,
                     const std::optional<Figures>& figures) {
  const auto now = std::chrono::steady_clock::now();
  const double seconds = std::chrono::duration<double>(now - std::exchange(last_round_end_, now)).count();
  if (done.round.given && !figures) {
    (done.round.evaluates() ? evaluation_seconds_ : step_so_far_.seconds) += seconds;
    return;
  }
  if (done.round.evaluates()) {
    control::EvaluationDone evaluation{done.round.step, figures ? figures->loss : loss,
                                       seconds + std::exchange(evaluation_seconds_, 0)};
    if (figures) {
      evaluation.metrics = metrics_from(figures->metrics);
    } else if (!done.predictions.empty()) {
      const ProblemType problem = plan_.evaluation.tape.needs.problem;
      evaluation.metrics = metrics_of(problem, done.predictions);
      const std::span<const double> counts = class_counts_in(problem, done.predictions);
      evaluation.class_counts.assign(counts.begin(), counts.end());
    }
    return on_round_(evaluation);
  }
  const kernel::UpdateState& update = done.update;
  step_so_far_ = {
      done.round.step,
      step_so_far_.loss + loss,
      update.norm,
      update.learning_rate,
      figures ? figures->tokens : std::max(step_so_far_.tokens, done.round_totals.tokens),
      step_so_far_.seconds + seconds,
      update.loss_scale,
      update.skip != 0,
      balance.loss ? std::optional(step_so_far_.aux_loss.value_or(0) + *balance.loss) : std::nullopt,
      balance.expert_load.empty() ? step_so_far_.expert_load : balance.expert_load,
      figures ? figures->metrics : NamedMetrics{}};
  if (done.round.updates) on_round_(std::exchange(step_so_far_, {}));
}

void Trainer::announce(const SaveId& save) {
  if (!save.only_model && !save.snapshot) step_saved_ = save.step;
  on_round_(control::Saving{save, updates_});
}

void Trainer::end_if_idle() {
  if (!in_flight_.empty() || driver_.awaits_order() || (driver_.has_commands_left() && !stopping_)) return;
  if (plan_.trained_units().empty()) return on_end_(nullptr);
  const bool is_first_call = !std::exchange(ending_, true);
  if (is_first_call && !driver_.has_commands_left()) {
    if (updates_.updates == 0) {
      throw Divergence(
          "the gradient overflowed in all {} steps, so nothing was learned; lower {}, or use bf16", step_,
          settings_.loss_scale > 0 ? "loss_scale" : "initial_scale_power");
    }
    directory_.optimizer.send(message::Save{});
  } else if (is_first_call && step_saved_ < step_) {
    ++saves_pending_;
    const SaveId save{step_, false, last_snapshot_};
    announce(save);
    directory_.optimizer.send(message::Save{save});
  }
  if (driver_.has_commands_left() && saves_pending_ == 0) on_end_(nullptr);
}

void Trainer::on(const control::Saved& saved) {
  saved_.push_back(saved);
  report_saves();
  end_if_idle();
}

// A checkpoint must not count before its step is done on this rank, hooks and all.
void Trainer::report_saves() {
  const auto makes_it = [&](const message::Round& round) { return round.save == saved_.front().save; };
  while (!saved_.empty() && std::ranges::none_of(in_flight_, makes_it)) {
    on_round_(*take(saved_));
    --saves_pending_;
  }
}

void Trainer::on(control::Pause /*pause*/) {
  round_limit_ = rounds_;
  snapshot_due_.reset();
  on_round_(control::Paused{rounds_});
}

void Trainer::on(control::StopAfter stop) {
  round_limit_ = stop.rounds;
  last_snapshot_ = stop.snapshot;
  (stop.finishes ? finishing_ : stopping_) = true;
  begin_rounds();
  end_if_idle();
}

void Trainer::on(control::AfterEvaluation order) {
  driver_.obey(order);
  begin_rounds();
  end_if_idle();
}

void Trainer::on(control::Fed fed) {
  rows_fed_ = fed.rows;
  // Waiting for rows is no part of a step's time.
  if (in_flight_.empty()) last_round_end_ = std::chrono::steady_clock::now();
  begin_rounds();
}

void Trainer::on(const control::Scored& scored) {
  driver_.obey(scored);
  begin_rounds();
}

void Trainer::on(control::TakeSnapshot order) {
  if (order.save.step <= step_) return on_round_(too_late_for(order.save));
  snapshot_due_ = order.save;
}

std::optional<SaveId> Trainer::save_after(const Command& command) {
  if (!command.updates || !snapshot_due_ || snapshot_due_->step != command.step) return command.save;
  const SaveId snapshot = *std::exchange(snapshot_due_, std::nullopt);
  if (command.save) on_round_(too_late_for(snapshot));
  return command.save.value_or(snapshot);
}

void Trainer::on(control::TenantOrder order) {
  driver_.obey(std::make_shared<const control::TenantOrder>(std::move(order)));
  begin_rounds();
}

void Trainer::on(message::Exported /*exported*/) { on_end_(nullptr); }

void Trainer::on(const message::Failure& failure) { on_end_(failure.error); }

void Trainer::check(const message::Round& round, const message::RoundDone& done, double loss) const {
  const std::string when = round.name();
  if (done.fault.found != 0) {
    throw RunError(
        "in {} a kernel met the index {} at position {}, where the limit is {}. The data was sound on the "
        "host, so suspect the device's memory or links, and run `troupe doctor`",
        when, done.fault.index, done.fault.position, done.fault.limit);
  }
  const Tape& tape = plan_.training.tape;
  const auto diverge = [&](const std::string& what, const std::string& where) {
    throw BadStep(round.is_forward_only() ? 0 : round.step,
                  fmt::format("{}, first in {}; {}", what, where,
                              settings_.fp16 ? "use bf16, or lower learning_rate"
                                             : "lower learning_rate, or check the model's weights"));
  };
  // No loss scale can cure an overflow in the forward pass.
  if (!std::isfinite(loss)) {
    diverge(fmt::format("the loss of {} is not finite", when),
            done.bad_output ? "the output of " + tape.parameters.name_of(tape.probes[*done.bad_output])
                            : "the head");
  }
  if (!round.updates || done.update.skip == 0) return;
  const std::string layer = tape.parameters.name_of(static_cast<int>(done.bad_gradient.value_or(0)));
  if (!settings_.fp16) diverge(fmt::format("the gradient of {} is not finite", when), layer);
  if (done.update.out_of_scale != 0)
    diverge(
        fmt::format("the gradient of {} overflows even at min_loss_scale {}", when, settings_.min_loss_scale),
        layer);
}

void Trainer::begin_rounds() {
  while (true) {
    if (rounds_ == round_limit_ && std::exchange(finishing_, false)) {
      round_limit_.reset();
      driver_.end_after_this_step();
    }
    if (std::ssize(in_flight_) == rounds_in_flight || !driver_.has_commands_left() || rounds_ == round_limit_)
      return;
    const std::optional<Command> command = driver_.next(rows_fed_);
    if (!command) return;
    begin(*command);
  }
}

const Plan& Trainer::plan_for(const Program& program, bool has_pass, Ending ending, bool reclaims_earlier) {
  const UpdateOverlap overlap{reclaims_earlier, ending == Ending::update && plan_.sharding.offloads_state()};
  const Ending usual = &program == &plan_.training ? Ending::update : Ending::report;
  if (has_pass && ending == usual && overlap == UpdateOverlap{}) return program.last;
  const auto [entry, is_new] = other_plans_.try_emplace({&program, has_pass, ending, reclaims_earlier});
  const auto make = has_pass ? schedule : schedule_ending_alone;
  if (is_new) entry->second = checked(make(program.tape, plan_.sharding, ending, overlap));
  return entry->second;
}

void Trainer::choose_plans(message::Round& round) {
  const Program& program = round.work == Command::Work::sample ? plan_.sampling.value()
                           : round.is_forward_only()           ? plan_.evaluation
                                                               : plan_.training;
  const Ending ending = round.updates ? Ending::update : Ending::report;
  round.earlier = &program.earlier;
  round.last = &plan_for(program, round.has_pass(), ending, false);
  if (program.tape.holds_weights && round.given->continues) {
    if (!with_held_weights_) with_held_weights_ = schedule_with_held_weights(program.tape, plan_.sharding);
    round.last = &*with_held_weights_;
  }
  if (plan_.counting && round.work == Command::Work::forward_backward) {
    round.counting_passes = round.micro_batches - 1;
    round.counting = &plan_.counting->earlier;
  }
  if (round.has_pass() && std::exchange(has_stale_units_, false)) {
    const Program& opening = plan_.counting && round.counting_passes > 0 ? *plan_.counting : program;
    round.first = &plan_for(opening, true, round.passes() == 1 ? ending : Ending::none, true);
  }
  if (round.updates) has_stale_units_ = plan_.sharding.offloads_state();
}

void Trainer::begin(const Command& command) {
  if (command.order) {
    directory_.adapter_owner.send(message::AdapterOrder{command.order, tickets_});
    tickets_ += AdapterOwner::tickets_for(*command.order, Mesh(settings_));
    if (!command.has_pass()) return;
  }
  message::Round round{command};
  round.index = rounds_++;
  round.save = save_after(command);
  round.micro_batches = command.has_pass() ? command.batch.micro_batches() : 1;
  choose_plans(round);
  round.starts_gradient =
      command.work == Command::Work::forward_backward && !std::exchange(has_gradient_, true);
  round.first_ticket = tickets_;
  const int64_t last_pass = round.passes() - 1;
  round.first_hook_ticket = round.first_ticket_of(last_pass) + round.plan_of(last_pass).tickets;
  tickets_ = round.first_hook_ticket + (command.updates ? hook_tickets_ : 0);
  TROUPE_ASSERT(round.micro_batches > 0 &&
                (!command.updates || (has_gradient_ && !command.is_forward_only())));
  if (command.updates) {
    // Only the one round that may still be in flight can have been skipped without our knowing.
    static_assert(rounds_in_flight == 2);
    round.expected_updates = updates_.updates + (!in_flight_.empty() && in_flight_.front().updates ? 1 : 0);
    round.learning_rate = driver_.learning_rate(round.expected_updates);
    round.rate_after_skip = driver_.learning_rate(updates_.updates);
    step_ = command.step;
    has_gradient_ = false;
  }
  if (round.save) ++saves_pending_;
  in_flight_.push_back(round);
  if (command.has_pass()) {
    if (directory_.loader) directory_.loader.send(round);
    directory_.broadcaster.send(round);
    directory_.compute.send(round);
  }
  directory_.shard_owner.send(round);
  directory_.optimizer.send(round);
}

}  // namespace troupe
