#include "actors/rank/optimizer.hpp"

namespace troupe {
namespace {

kernel::LossScaler scaler_of(const Settings& settings) {
  if (!settings.fp16 || settings.loss_scale > 0) return {};
  return {settings.loss_scale_window, settings.hysteresis, settings.consecutive_hysteresis,
          settings.min_loss_scale};
}

View one_number(double* number) { return View::vector(number, DType::f64, 1); }

}  // namespace

Optimizer::Optimizer(const Settings& settings, const RankPlan& plan,
                     const std::vector<OptimizerShare>& shares, Device& device, Processor decider,
                     Processor updater, const Directory& directory)
    : settings_(settings),
      decider_(decider),
      updater_(updater),
      directory_(directory),
      state_(settings, shares, device),
      ledger_(device.allocate(Memory::device, DType::u8, sizeof(Ledger), "the update's state")),
      host_ledgers_(device.allocate(Memory::host, DType::u8, (rounds_in_flight + 1) * sizeof(Ledger),
                                    "the update's state")),
      lane_(plan, &Plan::optimizer) {
  for (int unit = 0; unit < state_.units(); ++unit) {
    updater.kernels.prepare(updater.stream,
                            state_.measure_call(unit, &updater_ledger()->totals.squared_norm));
    updater.kernels.prepare(updater.stream, state_.update_call(unit, &updater_ledger()->update));
  }
  decider.kernels.prepare(decider.stream, prepare_call({}));

  auto* initial = host_ledgers_.view().as<Ledger>();
  *initial = {.update = {.loss_scale = settings.initial_loss_scale()}};
  decider.stream.copy(View::bytes_of(initial), ledger_.view());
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

void Optimizer::on(message::Export /*request*/) {
  TROUPE_ASSERT(lane_.agenda().empty());
  send_after_updates(directory_.checkpointer, message::Masters{state_.counted_masters()});
}

void Optimizer::advance() {
  lane_.advance([this](const auto& instruction) { return run(instruction); });
}

bool Optimizer::run(optimizer_lane::Measure measure) {
  const std::optional<message::UnitSubmitted> submitted = take(submitted_);
  if (!submitted) return false;
  TROUPE_ASSERT(submitted->unit == measure.unit);
  updater_.stream.wait_all(submitted->fences);
  updater_.kernels.launch(updater_.stream,
                          state_.measure_call(measure.unit, &updater_ledger()->totals.squared_norm));
  return true;
}

bool Optimizer::run(optimizer_lane::Upload /*upload*/) {
  if (!settle(updater_.stream)) return false;
  decider_.stream.copy(one_number(&updater_ledger()->totals.squared_norm),
                       one_number(&ledger()->totals.squared_norm));
  return true;
}

bool Optimizer::run(optimizer_lane::TakeLoss /*take*/) {
  const std::optional<message::LossReady> ready = take(losses_);
  if (!ready) return false;
  decider_.stream.wait_all(ready->fences);
  decider_.stream.copy(ready->loss, one_number(&ledger()->totals.loss));
  decider_.stream.copy(ready->fault, View::bytes_of(&ledger()->fault));
  round_totals_ = ready->round_totals;
  return true;
}

bool Optimizer::run(optimizer_lane::Total total) {
  if (!std::exchange(requested_, true)) {
    directory_.communicators.at({GroupKind::world})
        .send(message::CollectiveRequest{lane_.ticket(total.ticket),
                                         Collective::all_reduce(totals()),
                                         {decider_.stream.record()},
                                         message::Requester::optimizer});
  }
  const std::optional<message::CollectiveEnqueued> enqueued = take(enqueued_);
  if (!enqueued) return false;
  decider_.stream.wait_all(enqueued->fences);
  requested_ = false;
  return true;
}

// Hooks get a copy of the gradient, since the update zeroes it.
bool Optimizer::run(optimizer_lane::Prepare /*prepare*/) {
  const message::Round& round = lane_.agenda().round();
  if (directory_.hook_runner) {
    const std::optional<message::EmptySnapshot> snapshot = take(snapshots_);
    if (!snapshot) return false;
    for (const UnitSlice& slice : snapshot->slices)
      decider_.stream.copy(state_.gradient(slice.unit).part(slice.elements).memory, slice.memory);
    directory_.hook_runner.send(message::Snapshot{round.first_hook_ticket, {decider_.stream.record()}});
  }
  decider_.kernels.launch(decider_.stream, prepare_call(round));
  return true;
}

bool Optimizer::run(optimizer_lane::Download /*download*/) {
  if (!requested_)
    decider_.stream.copy(View::bytes_of(&ledger()->update), View::bytes_of(&updater_ledger()->update));
  if (!settle(decider_.stream)) return false;
  updater_.stream.zero(one_number(&updater_ledger()->totals.squared_norm));
  return true;
}

bool Optimizer::run(optimizer_lane::Update update) {
  updater_.kernels.launch(updater_.stream, state_.update_call(update.unit, &updater_ledger()->update));
  send_after_updates(directory_.shard_owner, message::UnitUpdated{update.unit});
  return true;
}

bool Optimizer::run(optimizer_lane::Report /*report*/) {
  Ledger* host = host_ledgers_.view().as<Ledger>() + lane_.agenda().round().index % rounds_in_flight;
  decider_.stream.copy(ledger_.view(), View::bytes_of(host));
  decider_.stream.zero(totals());
  directory_.when_done(decider_.stream, [&directory = directory_, host, round = lane_.agenda().round(),
                                         round_totals = round_totals_] {
    const message::RoundDone done{round, host->totals, host->update, host->fault, round_totals};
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

KernelCall Optimizer::prepare_call(const message::Round& round) const {
  return kernel::PrepareUpdate{.totals = &ledger()->totals,
                               .state = &ledger()->update,
                               .max_norm = settings_.max_grad_norm,
                               .learning_rate = round.learning_rate,
                               .beta1 = settings_.adam_beta1,
                               .beta2 = settings_.adam_beta2,
                               .expected_updates = round.expected_updates,
                               .rate_after_skip = round.rate_after_skip,
                               .scaler = scaler_of(settings_)};
}

Optimizer::Ledger* Optimizer::updater_ledger() const {
  return settings_.offloads_state() ? host_ledgers_.view().as<Ledger>() + rounds_in_flight : ledger();
}

View Optimizer::totals() const {
  return View::vector(&ledger()->totals, DType::f64, sizeof(kernel::StepTotals) / sizeof(double));
}

}  // namespace troupe
