#include "actors/rank/compute.hpp"

namespace troupe {

Compute::Compute(const Programs& programs, Device& device, Kernels& kernels, Stream& stream,
                 const Directory& directory)
    : stream_(stream),
      directory_(directory),
      arena_(device.allocate(Memory::device, DType::u8,
                             std::max(programs.training.arena.passing, programs.evaluation.arena.passing),
                             "activations; lower per_device_train_batch_size or max_length")),
      losses_(device.allocate(Memory::device, DType::f64, rounds_in_flight, "the loss")),
      training_(programs.training, arena_.view(), device, kernels, stream),
      evaluation_(programs.evaluation, arena_.view(), device, kernels, stream),
      lane_(programs, &Plan::compute) {}

void Compute::on(const message::Round& round) {
  lane_.add(round);
  advance();
}

void Compute::on(message::BatchReady batch) {
  batches_.push_back(std::move(batch));
  advance();
}

void Compute::on(message::Loan loan) {
  loans_.push_back(std::move(loan));
  advance();
}

void Compute::on(message::CollectiveEnqueued enqueued) {
  collectives_.emplace(enqueued.ticket, std::move(enqueued.fences));
  advance();
}

void Compute::advance() {
  lane_.advance([this](const auto& instruction) { return run(instruction); });
}

bool Compute::run(compute_lane::TakeBatch /*take*/) {
  if (batches_.empty()) return false;
  const message::BatchReady& batch = batches_.front();
  stream_.wait_all(batch.fences);
  if (lane_.agenda().micro_batch() == 0) stream_.zero(round_loss());
  executor().begin({batch.header.shape, batch.views, round_loss(),
                    1.0F / static_cast<float>(batch.header.round_totals.targets)});
  return true;
}

bool Compute::run(compute_lane::Borrow borrow) {
  const std::optional<message::Loan> loan = take(loans_);
  if (!loan) return false;
  TROUPE_ASSERT(loan->what == borrow.what && loan->unit == borrow.unit);
  stream_.wait_all(loan->fences);
  executor().set_unit(loan->what, loan->unit, loan->memory);
  return true;
}

bool Compute::run(compute_lane::Launch launch) {
  executor().launch(launch.task);
  return true;
}

bool Compute::run(compute_lane::Request request) {
  const auto [group, call] = executor().bind_exchange(request.task);
  directory_.communicators.at(group).send(message::CollectiveRequest{
      lane_.ticket(request.ticket), call, {stream_.record()}, message::Requester::compute});
  return true;
}

bool Compute::run(compute_lane::Await await) {
  const auto enqueued = collectives_.extract(lane_.ticket(await.ticket));
  if (!enqueued) return false;
  stream_.wait_all(enqueued.mapped());
  return true;
}

bool Compute::run(compute_lane::GiveBack loan) {
  executor().set_unit(loan.what, loan.unit, {});
  directory_.shard_owner.send(message::LoanReturned{loan.what, loan.unit, {stream_.record()}});
  return true;
}

bool Compute::run(compute_lane::ReleaseBatch /*release*/) {
  const message::BatchReady batch = *take(batches_);
  const Fences done{stream_.record()};
  directory_.broadcaster.send(message::BatchDone{batch.slot, done});
  if (lane_.agenda().at_last_micro_batch())
    directory_.optimizer.send(message::LossReady{round_loss(), batch.header.round_totals, done});
  return true;
}

View Compute::round_loss() const {
  return losses_.view().elements(Range{0, 1}.shifted(lane_.agenda().round().index % rounds_in_flight));
}

}  // namespace troupe
