#include "actors/rank/optimizer.hpp"

namespace troupe {
namespace {

constexpr int64_t totals_size = sizeof(kernel::StepTotals) / sizeof(double);

}  // namespace

Optimizer::Optimizer(const Settings& settings, const Programs& programs, std::vector<OptimizerShare> shares,
                     Device& device, Kernels& kernels, Stream& stream, const Directory& directory)
    : settings_(settings),
      shares_(std::move(shares)),
      kernels_(kernels),
      stream_(stream),
      directory_(directory),
      totals_(device.allocate(Memory::device, DType::f64, totals_size, "totals")),
      host_totals_(device.allocate(Memory::host, DType::f64, rounds_in_flight * totals_size, "totals")),
      state_(device.allocate(Memory::device, DType::u8, sizeof(kernel::UpdateState), "the update's state")),
      lane_(programs, &Plan::optimizer) {
  if (!has_moments()) return;
  int64_t size = 0;
  for (const OptimizerShare& share : shares_) size += share.weights.elements.size();
  moments_ = device.allocate(Memory::device, DType::f32, 2 * size, "AdamW's moments");
  Range range;
  for (const OptimizerShare& share : shares_) {
    range = {range.end, range.end + share.weights.elements.size()};
    unit_moments_.push_back(moments_.view().reshaped(2, size).col_range(range));
  }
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
  for (const OptimizerShare& share : shares_) masters.slices.push_back(share.weights.part(share.counted));
  directory_.checkpointer.send(std::move(masters));
}

void Optimizer::advance() {
  lane_.advance([this](const auto& instruction) { return run(instruction); });
}

bool Optimizer::run(optimizer_lane::Measure measure) {
  const std::optional<message::UnitSubmitted> submitted = take(submitted_);
  if (!submitted) return false;
  TROUPE_ASSERT(submitted->unit == measure.unit);
  const OptimizerShare& share = shares_[measure.unit];
  stream_.wait_all(submitted->fences);
  kernels_.launch(stream_, kernel::SumOfSquares{share.gradient.part(share.counted).memory,
                                                total(&kernel::StepTotals::squared_norm)});
  return true;
}

bool Optimizer::run(optimizer_lane::TakeLoss /*take*/) {
  const std::optional<message::LossReady> ready = take(losses_);
  if (!ready) return false;
  stream_.wait_all(ready->fences);
  stream_.copy(ready->loss, total(&kernel::StepTotals::loss));
  round_totals_ = ready->round_totals;
  return true;
}

bool Optimizer::run(optimizer_lane::Total total) {
  if (!std::exchange(requested_, true)) {
    directory_.communicators.at(GroupKind::world)
        .send(message::CollectiveRequest{lane_.ticket(total.ticket),
                                         Collective::all_reduce(totals_.view()),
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
  kernels_.launch(
      stream_,
      kernel::PrepareUpdate{totals_.view().as<kernel::StepTotals>(), state_.view().as<kernel::UpdateState>(),
                            settings_.max_grad_norm, lane_.agenda().round().learning_rate,
                            settings_.adam_beta1, settings_.adam_beta2});
  return true;
}

bool Optimizer::run(optimizer_lane::Update update) {
  const OptimizerShare& share = shares_[update.unit];
  const kernel::UpdateTarget target{
      state_.view().as<kernel::UpdateState>(), share.weights.memory, share.gradient.memory,
      share.decayed.shifted(-share.weights.elements.begin), settings_.weight_decay};
  if (has_moments()) {
    const View moments = unit_moments_[update.unit];
    kernels_.launch(stream_,
                    kernel::AdamW{target, moments.row_range({0, 1}), moments.row_range({1, 2}),
                                  settings_.adam_beta1, settings_.adam_beta2, settings_.adam_epsilon});
  } else {
    kernels_.launch(stream_, kernel::Sgd{target});
  }
  directory_.shard_owner.send(message::UnitUpdated{update.unit, {stream_.record()}});
  return true;
}

bool Optimizer::run(optimizer_lane::Report /*report*/) {
  const View host = host_totals_.view().elements(
      Range{0, 1}.shifted(lane_.agenda().round().index % rounds_in_flight).scaled(totals_size));
  stream_.copy(totals_.view(), host);
  stream_.zero(totals_.view());
  directory_.when_done(stream_, [&directory = directory_, host, round_totals = round_totals_] {
    directory.trainer.send(message::RoundDone{*host.as<kernel::StepTotals>(), round_totals});
  });
  return true;
}

View Optimizer::total(double kernel::StepTotals::*field) const {
  return View::vector(&(totals_.view().as<kernel::StepTotals>()->*field), DType::f64, 1);
}

}  // namespace troupe
