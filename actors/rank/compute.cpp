#include "actors/rank/compute.hpp"

namespace troupe {

Compute::Compute(const RankPlan& plan, const double* loss_scale, Device& device, Kernels& kernels,
                 Stream& stream, Stream* transfers, const Directory& directory)
    : loss_scale_(loss_scale),
      tally_count_(plan.training.tape.tally_totals().size()),
      stream_(stream),
      directory_(directory),
      arena_(device.allocate(Memory::device, DType::u8, plan.arena_bytes(),
                             "activations; `troupe plan` proposes layouts that fit")),
      tallies_(device.allocate(Memory::device, DType::u8, rounds_in_flight * tally_bytes(), "the loss")),
      training_(plan.training, arena_.view(), device, kernels, stream, transfers),
      evaluation_(plan.evaluation, arena_.view(), device, kernels, stream),
      lane_(&Plan::compute) {
  if (plan.counting) counting_.emplace(*plan.counting, arena_.view(), device, kernels, stream);
  if (plan.sampling) sampling_.emplace(*plan.sampling, arena_.view(), device, kernels, stream);
  if (!plan.evaluation.tape.logits) return;
  const View scores = evaluation_.scores();
  host_scores_ = device.allocate(Memory::host, scores.dtype, rounds_in_flight * scores.size(), "the scores");
}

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

void Compute::on(message::AdaptersLent lent) {
  adapters_ = std::move(lent);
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
  const message::Round& round = lane_.agenda().round();
  if (batches_.empty() || (round.order && !adapters_)) return false;
  const message::BatchReady& batch = batches_.front();
  stream_.wait_all(batch.fences);
  if (lane_.agenda().pass() == 0) stream_.zero(View::vector(round_tally(), DType::u8, tally_bytes()));
  Pass pass = pass_into(round_tally());
  pass.shape = batch.header.shape;
  pass.shape.widest = batch.header.widest;
  pass.round_totals = batch.header.round_totals;
  pass.batch = batch.views;
  if (adapters_) {
    stream_.wait_all(adapters_->fences);
    pass.tenants = adapters_->tenants;
    pass.tenants_at_experts = adapters_->tenants_at_experts;
  }
  pass.first_document = batch.header.first_document;
  pass.continues = round.given && round.given->continues;
  const int64_t counting_passes = round.counting_passes;
  pass.counts_routes = counting_passes == 0 || lane_.agenda().pass() <= counting_passes;
  pass.target_weight = 1.0F / static_cast<float>(std::max<int64_t>(batch.header.round_totals.targets, 1));
  executor().begin(pass);
  return true;
}

bool Compute::run(compute_lane::Borrow borrow) {
  const std::optional<message::Loan> loan = take(loans_);
  if (!loan) return false;
  TROUPE_ASSERT(loan->what == borrow.what && loan->unit == borrow.unit);
  stream_.wait_all(loan->fences);
  executor().set_unit(loan->what, loan->unit, loan->memory);
  if (loan->holds_leftovers) executor().start_gradient(loan->unit);
  return true;
}

bool Compute::run(compute_lane::Launch launch) {
  executor().launch(launch.task);
  return true;
}

bool Compute::run(compute_lane::Request request) {
  const auto [group, call] = executor().bind_exchange(request.task);
  directory_.communicators.at({group}).send(message::CollectiveRequest{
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
  const std::optional<View> scores = copy_scores(batch.header.shape.targets);
  const Fences done{stream_.record()};
  directory_.broadcaster.send(message::BatchDone{batch.buffer, done});
  if (std::exchange(adapters_, std::nullopt)) directory_.adapter_owner.send(message::AdaptersReturned{done});
  if (lane_.agenda().at_last_pass()) {
    const Pass pass = pass_into(round_tally());
    directory_.optimizer.send(message::LossReady{pass.loss, pass.tallies, View::bytes_of(pass.fault),
                                                 batch.header.round_totals, done, scores});
  }
  return true;
}

std::optional<View> Compute::copy_scores(int64_t rows) {
  const View all = executor().scores();
  if (!all.present()) return std::nullopt;
  const int64_t first = lane_.agenda().round().index % rounds_in_flight * all.size();
  const View copy = host_scores_.view()
                        .elements({first, first + all.size()})
                        .reshaped(all.rows, all.cols)
                        .row_range({0, rows});
  if (rows > 0) stream_.copy(all.row_range({0, rows}), copy);
  return copy;
}

Compute::Tally* Compute::round_tally() const {
  const int64_t place = lane_.agenda().round().index % rounds_in_flight;
  return tallies_.view().elements(Range{place, place + 1}.scaled(tally_bytes())).as<Tally>();
}

Pass Compute::pass_into(Tally* tally) const {
  return {.loss = View::vector(&tally->loss, DType::f64, 1),
          .tallies = View::vector(tally + 1, DType::f64, tally_count_),
          .loss_scale = loss_scale_,
          .fault = &tally->fault};
}

}  // namespace troupe
