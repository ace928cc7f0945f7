#include "actors/rank/optimizer.hpp"

namespace troupe {
namespace {

kernel::LossScaler scaler_of(const Settings& settings) {
  if (!settings.scales_loss_dynamically()) return {};
  return {settings.loss_scale_window, settings.hysteresis, settings.consecutive_hysteresis,
          settings.min_loss_scale};
}

}  // namespace

Optimizer::Optimizer(const Settings& settings, const RankPlan& plan,
                     const std::vector<OptimizerShare>& shares, const UpdateHistory& history,
                     Processor decider, Processor updater, const Directory& directory)
    : settings_(settings),
      tape_(plan.training.tape),
      decider_(decider),
      updater_(updater),
      directory_(directory),
      state_(settings, plan.units(), shares, updater.device, updater.stream),
      totals_buffer_(decider.device.allocate(Memory::device, DType::u8, StepTotalsBuffer::bytes_for(tape_),
                                             "the update's state")),
      host_totals_(decider.device.allocate(Memory::host, DType::u8,
                                           (rounds_in_flight + 1) * StepTotalsBuffer::bytes_for(tape_),
                                           "the update's state")),
      lane_(&Plan::optimizer) {
  for (int unit = 0; unit < state_.units(); ++unit) {
    updater.kernels.prepare(updater.stream, measure_call(unit));
    updater.kernels.prepare(updater.stream, state_.update_call(unit, updater_totals().update()));
  }
  decider.kernels.prepare(decider.stream, prepare_call({}));
  if (settings.pure_bf16) {
    void* aligned = totals_buffer_.view().data;
    decider.kernels.prepare(decider.stream, kernel::Copy{View::vector(aligned, DType::bf16, Unit::grain),
                                                         View::vector(aligned, DType::f32, Unit::grain)});
  }

  *host_totals(0).update() = {.updates = history.updates,
                              .loss_scale = history.loss_scale,
                              .spent_credit = history.spent_credit,
                              .clean_steps = history.clean_steps};
  decider.stream.copy(host_totals(0).memory(), totals_buffer().memory());
  decider.stream.synchronize();
}

template <class Recipient, class Message>
void Optimizer::send_after_updates(const Recipient& recipient, Message message) {
  if (settings_.offloads_state())
    return directory_.when_done(updater_.stream, [&recipient, message] { recipient.send(message); });
  message.fences = {updater_.stream.record()};
  recipient.send(std::move(message));
}

void Optimizer::on(const message::Round& round) {
  lane_.add(round);
  advance();
}

void Optimizer::on(message::UnitSubmitted submitted) {
  submitted_.push_back(std::move(submitted));
  advance();
}

void Optimizer::on(message::LossReady loss) {
  losses_.push_back(std::move(loss));
  advance();
}

void Optimizer::on(message::CollectiveEnqueued enqueued) {
  enqueued_.push_back(std::move(enqueued));
  advance();
}

void Optimizer::on(message::Settled /*settled*/) {
  settled_ = true;
  advance();
}

void Optimizer::on(message::EmptySnapshot snapshot) {
  snapshots_.push_back(std::move(snapshot));
  advance();
}

void Optimizer::on(const message::Save& save) {
  ++loans_;
  message::StateLent lent{save.id, state_.counted_states()};
  if (!save.id || save.id->only_model) lent.states.resize(1);
  send_after_updates(directory_.checkpointer, std::move(lent));
}

void Optimizer::on(message::StateReturned /*returned*/) {
  --loans_;
  advance();
}

void Optimizer::advance() {
  lane_.advance([this](const auto& instruction) { return run(instruction); });
}

bool Optimizer::run(optimizer_lane::Measure measure) {
  const std::optional<message::UnitSubmitted> submitted = take(submitted_);
  if (!submitted) return false;
  TROUPE_ASSERT(submitted->unit == measure.unit);
  updater_.stream.wait_all(submitted->fences);
  updater_.kernels.launch(updater_.stream, measure_call(measure.unit));
  return true;
}

bool Optimizer::run(optimizer_lane::Upload /*upload*/) {
  if (!settle(updater_.stream)) return false;
  decider_.stream.copy(updater_totals().summed(), totals_buffer().summed());
  return true;
}

bool Optimizer::run(optimizer_lane::TakeLoss /*take*/) {
  const std::optional<message::LossReady> ready = take(losses_);
  if (!ready) return false;
  decider_.stream.wait_all(ready->fences);
  decider_.stream.copy(ready->loss, totals_buffer().loss());
  decider_.stream.copy(ready->tallies, totals_buffer().tallies());
  decider_.stream.copy(ready->fault, View::bytes_of(totals_buffer().fault()));
  round_totals_ = ready->round_totals;
  scores_ = ready->scores;
  return true;
}

bool Optimizer::run(optimizer_lane::Total total) {
  if (!std::exchange(requested_, true)) {
    directory_.communicators.at({GroupKind::world})
        .send(message::CollectiveRequest{lane_.ticket(total.ticket),
                                         Collective::all_reduce(totals_buffer().summed()),
                                         {decider_.stream.record()},
                                         message::Requester::optimizer});
  }
  const std::optional<message::CollectiveEnqueued> enqueued = take(enqueued_);
  if (!enqueued) return false;
  decider_.stream.wait_all(enqueued->fences);
  requested_ = false;
  return true;
}

// Hooks get a copy of the gradient, since the next step overwrites it.
bool Optimizer::run(optimizer_lane::Prepare /*prepare*/) {
  const message::Round& round = lane_.agenda().round();
  if (loans_ > 0) return false;
  if (directory_.hook_runner) {
    const std::optional<message::EmptySnapshot> snapshot = take(snapshots_);
    if (!snapshot) return false;
    for (const UnitSlice& slice : snapshot->slices) copy_gradient(slice, snapshot->staging);
    directory_.hook_runner.send(message::Snapshot{round.first_hook_ticket, {decider_.stream.record()}});
  }
  decider_.kernels.launch(decider_.stream, prepare_call(round));
  return true;
}

bool Optimizer::run(optimizer_lane::Download /*download*/) {
  if (!requested_)
    decider_.stream.copy(View::bytes_of(totals_buffer().update()), View::bytes_of(updater_totals().update()));
  if (!settle(decider_.stream)) return false;
  updater_.stream.zero(updater_totals().summed());
  return true;
}

bool Optimizer::run(optimizer_lane::Update update) {
  updater_.kernels.launch(updater_.stream, state_.update_call(update.unit, updater_totals().update()));
  send_after_updates(directory_.shard_owner, message::UnitUpdated{update.unit});
  return true;
}

bool Optimizer::run(optimizer_lane::Report /*report*/) {
  const message::Round& round = lane_.agenda().round();
  if (round.save) on(message::Save{round.save});
  const StepTotalsBuffer host = host_totals(round.index % rounds_in_flight);
  decider_.stream.copy(totals_buffer().memory(), host.memory());
  decider_.stream.zero(totals_buffer().summed());
  directory_.when_done(
      decider_.stream, [&directory = directory_, host, round, round_totals = std::exchange(round_totals_, {}),
                        scores = std::exchange(scores_, std::nullopt)] {
        message::RoundDone done = host.read(round, round_totals);
        done.scores = scores;
        directory.hook_runner ? directory.hook_runner.send(done) : directory.trainer.send(done);
      });
  return true;
}

bool Optimizer::settle(Stream& stream) {
  if (!std::exchange(requested_, true))
    directory_.when_done(stream, [&directory = directory_] { directory.optimizer.send(message::Settled{}); });
  if (!std::exchange(settled_, false)) return false;
  requested_ = false;
  return true;
}

void Optimizer::copy_gradient(const UnitSlice& to, View staging) {
  View from = state_.gradient(to.unit).part(to.elements).memory;
  if (from.dtype == to.memory.dtype) return decider_.stream.copy(from, to.memory);
  if (staging.present()) {
    const View staged = staging.elements({0, from.size()});
    decider_.stream.copy(from, staged);
    from = staged;
  }
  decider_.kernels.launch(decider_.stream, kernel::Copy{from, to.memory});
}

KernelCall Optimizer::prepare_call(const message::Round& round) const {
  return kernel::PrepareUpdate{.totals = totals_buffer().totals(),
                               .state = totals_buffer().update(),
                               .max_norm = settings_.max_grad_norm,
                               .learning_rate = round.learning_rate,
                               .beta1 = settings_.adam_beta1,
                               .beta2 = settings_.adam_beta2,
                               .expected_updates = round.expected_updates,
                               .rate_after_skip = round.rate_after_skip,
                               .scaler = scaler_of(settings_)};
}

KernelCall Optimizer::measure_call(int unit) const {
  return kernel::SumOfSquares{state_.counted_gradient(unit),
                              updater_totals().unit_norms().elements({unit, unit + 1}),
                              updater_totals().squared_norm()};
}

}  // namespace troupe
