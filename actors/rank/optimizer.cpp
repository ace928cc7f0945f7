#include "actors/rank/optimizer.hpp"

#include <cmath>

namespace troupe {
namespace {

double initial_loss_scale(const Settings& settings) {
  if (!settings.fp16) return 1;
  return settings.loss_scale > 0 ? settings.loss_scale
                                 : std::ldexp(1.0, static_cast<int>(settings.initial_scale_power));
}

kernel::LossScaler scaler_of(const Settings& settings) {
  if (!settings.fp16 || settings.loss_scale > 0) return {};
  return {settings.loss_scale_window, settings.hysteresis, settings.consecutive_hysteresis,
          settings.min_loss_scale};
}

View one_number(double* number) { return View::vector(number, DType::f64, 1); }

}  // namespace

Optimizer::Optimizer(const Settings& settings, const Programs& programs,
                     const std::vector<OptimizerShare>& shares, Device& device, Kernels& kernels,
                     Stream& stream, const Directory& directory)
    : settings_(settings),
      kernels_(kernels),
      stream_(stream),
      directory_(directory),
      ledger_(device.allocate(Memory::device, DType::u8, sizeof(Ledger), "the update's state")),
      host_ledgers_(
          device.allocate(Memory::host, DType::u8, rounds_in_flight * sizeof(Ledger), "the update's state")),
      lane_(programs, &Plan::optimizer) {
  const Range moment_rows{0, has_moments() ? 2 : 0};
  const Range master_rows = Range{0, has_own_masters() ? 1 : 0}.shifted(moment_rows.end);
  int64_t size = 0;
  for (const OptimizerShare& share : shares) size += share.weights.elements.size();
  state_ = device.allocate(Memory::device, DType::f32, master_rows.end * size, "optimizer state");
  Range range;
  for (const OptimizerShare& share : shares) {
    range = {range.end, range.end + share.weights.elements.size()};
    const View state = state_.view().reshaped(master_rows.end, size).col_range(range);
    UnitState& unit = units_.emplace_back(UnitState{share, share.weights, state.row_range(moment_rows)});
    if (has_own_masters()) unit.masters.memory = state.row_range(master_rows);
    kernels.prepare(stream, measure_call(unit));
    kernels.prepare(stream, update_call(unit));
  }
  kernels.prepare(stream, prepare_call({}));

  auto* initial = host_ledgers_.view().as<Ledger>();
  *initial = {.update = {.loss_scale = initial_loss_scale(settings)}};
  stream.copy(View::bytes_of(initial), ledger_.view());
  stream.synchronize();
}

std::vector<UnitSlice> Optimizer::own_masters() const {
  std::vector<UnitSlice> slices;
  for (const UnitState& unit : units_) {
    if (has_own_masters()) slices.push_back(unit.masters);
  }
  return slices;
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

void Optimizer::on(message::Export /*request*/) {
  TROUPE_ASSERT(lane_.agenda().empty());
  message::Masters masters{.fences = {stream_.record()}};
  for (const UnitState& unit : units_) masters.slices.push_back(unit.masters.part(unit.share.counted));
  directory_.checkpointer.send(std::move(masters));
}

void Optimizer::advance() {
  lane_.advance([this](const auto& instruction) { return run(instruction); });
}

bool Optimizer::run(optimizer_lane::Measure measure) {
  const std::optional<message::UnitSubmitted> submitted = take(submitted_);
  if (!submitted) return false;
  TROUPE_ASSERT(submitted->unit == measure.unit);
  stream_.wait_all(submitted->fences);
  kernels_.launch(stream_, measure_call(units_[measure.unit]));
  return true;
}

bool Optimizer::run(optimizer_lane::TakeLoss /*take*/) {
  const std::optional<message::LossReady> ready = take(losses_);
  if (!ready) return false;
  stream_.wait_all(ready->fences);
  stream_.copy(ready->loss, one_number(&ledger()->totals.loss));
  stream_.copy(ready->fault, View::bytes_of(&ledger()->fault));
  round_totals_ = ready->round_totals;
  return true;
}

bool Optimizer::run(optimizer_lane::Total total) {
  if (!std::exchange(requested_, true)) {
    directory_.communicators.at(GroupKind::world)
        .send(message::CollectiveRequest{lane_.ticket(total.ticket),
                                         Collective::all_reduce(totals()),
                                         {stream_.record()},
                                         message::Requester::optimizer});
  }
  const std::optional<message::CollectiveEnqueued> enqueued = take(enqueued_);
  if (!enqueued) return false;
  stream_.wait_all(enqueued->fences);
  requested_ = false;
  return true;
}

bool Optimizer::run(optimizer_lane::Prepare /*prepare*/) {
  kernels_.launch(stream_, prepare_call(lane_.agenda().round()));
  return true;
}

bool Optimizer::run(optimizer_lane::Update update) {
  kernels_.launch(stream_, update_call(units_[update.unit]));
  directory_.shard_owner.send(message::UnitUpdated{update.unit, {stream_.record()}});
  return true;
}

bool Optimizer::run(optimizer_lane::Report /*report*/) {
  Ledger* host = host_ledgers_.view().as<Ledger>() + lane_.agenda().round().index % rounds_in_flight;
  stream_.copy(ledger_.view(), View::bytes_of(host));
  stream_.zero(totals());
  directory_.when_done(stream_, [&directory = directory_, host, round_totals = round_totals_] {
    directory.trainer.send(message::RoundDone{host->totals, host->update, host->fault, round_totals});
  });
  return true;
}

KernelCall Optimizer::measure_call(const UnitState& unit) const {
  return kernel::SumOfSquares{unit.share.gradient.part(unit.share.counted).memory,
                              one_number(&ledger()->totals.squared_norm)};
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

KernelCall Optimizer::update_call(const UnitState& unit) const {
  const kernel::UpdateTarget target{.state = &ledger()->update,
                                    .weights = unit.masters.memory,
                                    .gradient = unit.share.gradient.memory,
                                    .decayed = unit.share.decayed.shifted(-unit.masters.elements.begin),
                                    .weight_decay = settings_.weight_decay,
                                    .working = has_own_masters() ? unit.share.weights.memory : View{}};
  if (!has_moments()) return kernel::Sgd{target};
  return kernel::AdamW{target,
                       unit.moments.row_range({0, 1}),
                       unit.moments.row_range({1, 2}),
                       settings_.adam_beta1,
                       settings_.adam_beta2,
                       settings_.adam_epsilon};
}

View Optimizer::totals() const {
  return View::vector(&ledger()->totals, DType::f64, sizeof(kernel::StepTotals) / sizeof(double));
}

}  // namespace troupe
