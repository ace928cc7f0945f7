#include "actors/rank/shard_owner.hpp"

namespace troupe {
namespace {

Fences joined(Fences fences, const Fences& more) {
  fences.insert(fences.end(), more.begin(), more.end());
  return fences;
}

}  // namespace

ShardOwner::ShardOwner(const RankPlan& plan, Device& device, Kernels& kernels, Stream& stream,
                       Stream& upload_stream, const Directory& directory)
    : units_(plan.units()),
      sharding_(plan.sharding),
      kernels_(kernels),
      stream_(stream),
      upload_stream_(upload_stream),
      directory_(directory),
      memory_(plan, device),
      lane_(plan, &Plan::shards) {
  if (!sharding_.shards_gradients()) return;
  const View slot = memory_.region(Lent::gradient, 0, 0).memory;
  kernels.prepare(stream, kernel::Add{slot, slot});
}

void ShardOwner::on(const message::Round& round) {
  lane_.add(round);
  advance();
}

void ShardOwner::on(message::LoanReturned returned) {
  returned_.push_back(std::move(returned));
  advance();
}

void ShardOwner::on(message::CollectiveEnqueued enqueued) {
  enqueued_.push_back(std::move(enqueued));
  advance();
}

void ShardOwner::on(message::UnitUpdated updated) {
  updated_.push_back(std::move(updated));
  advance();
}

void ShardOwner::advance() {
  lane_.advance([this](const auto& instruction) { return run(instruction); });
}

bool ShardOwner::run(shard_lane::Fetch fetch) {
  const UnitSlice source = sharding_.offloads_weights() ? memory_.resident_slice(Lent::weights, fetch.unit)
                                                        : memory_.updated_slice(Lent::weights, fetch.unit);
  Region& home = memory_.region(Lent::weights, fetch.unit, resident);
  Region& target = memory_.region(Lent::weights, fetch.unit, fetch.slot);
  const View place = fetch.slot == resident
                         ? memory_.resident_slice(Lent::weights, fetch.unit).part(source.elements).memory
                         : target.memory.elements(source.elements);
  upload_stream_.wait_all(target.fences);
  upload_stream_.copy(source.memory, place);
  home.fences = target.fences = {upload_stream_.record()};
  return true;
}

bool ShardOwner::run(shard_lane::Gather gather) {
  const Unit& unit = units_[gather.unit];
  Region& target = memory_.region(Lent::weights, gather.unit, gather.slot);
  const View all = whole(target, gather.unit);
  const View own =
      sharding_.offloads_weights()
          ? all.elements(sharding_.shard(unit))
          : memory_.resident_slice(Lent::weights, gather.unit).part(sharding_.shard(unit)).memory;
  return communicate(GroupKind::data, gather.ticket, sharding_.gather(unit, own, all),
                     {&memory_.region(Lent::weights, gather.unit, resident), &target});
}

bool ShardOwner::run(shard_lane::Lend loan) {
  const Region& lent = memory_.region(loan.what, loan.unit, loan.slot);
  directory_.compute.send(message::Loan{loan.what, loan.unit, whole(lent, loan.unit), lent.fences});
  return true;
}

bool ShardOwner::run(shard_lane::Recall loan) {
  const std::optional<message::LoanReturned> returned = take(returned_);
  if (!returned) return false;
  TROUPE_ASSERT(returned->what == loan.what && returned->unit == loan.unit);
  memory_.region(loan.what, loan.unit, loan.slot).fences = returned->fences;
  return true;
}

bool ShardOwner::run(shard_lane::SumReplicas sum) {
  Region& gradient = memory_.region(Lent::gradient, sum.unit, sum.slot);
  return communicate(GroupKind::tensor, sum.ticket,
                     Collective::all_reduce(gradient.memory.elements(units_[sum.unit].replicated)),
                     {&gradient});
}

bool ShardOwner::run(shard_lane::Reduce reduce) {
  const Unit& unit = units_[reduce.unit];
  Region& gradient = memory_.region(Lent::gradient, reduce.unit, reduce.slot);
  const View all = whole(gradient, reduce.unit);
  return communicate(GroupKind::data, reduce.ticket,
                     sharding_.reduce(unit, all, all.elements(sharding_.shard(unit))), {&gradient});
}

bool ShardOwner::run(shard_lane::Drain drain) {
  Region& slot = memory_.region(Lent::gradient, drain.unit, drain.slot);
  Region& shard = memory_.region(Lent::gradient, drain.unit, resident);
  const View part = slot.memory.elements(sharding_.shard(units_[drain.unit]));
  stream_.wait_all(joined(slot.fences, shard.fences));
  if (sharding_.offloads_gradients()) {
    add_to_host(part, shard.memory);
  } else {
    kernels_.launch(stream_, kernel::Add{part, shard.memory});
  }
  stream_.zero(whole(slot, drain.unit));
  slot.fences = shard.fences = {stream_.record()};
  return true;
}

// The sum is zero in a step's first micro-batch. Later it is brought back, so that no slot waits for the CPU.
void ShardOwner::add_to_host(View part, View sum) {
  const View scratch = memory_.drain_scratch();
  for (Range next{0, scratch.size()}; lane_.agenda().micro_batch() > 0 && next.begin < sum.size();
       next = next.shifted(scratch.size())) {
    const Range range = next.within({0, sum.size()});
    const View earlier = scratch.elements({0, range.size()});
    stream_.copy(sum.elements(range), earlier);
    kernels_.launch(stream_, kernel::Add{earlier, part.elements(range)});
  }
  stream_.copy(part, sum);
}

bool ShardOwner::run(shard_lane::Submit submit) {
  Region& gradient = memory_.region(Lent::gradient, submit.unit, resident);
  const Fences fences = joined(memory_.region(Lent::weights, submit.unit, resident).fences, gradient.fences);
  if (!sharding_.offloads_state()) {
    directory_.optimizer.send(message::UnitSubmitted{submit.unit, fences});
    return true;
  }
  stream_.wait_all(fences);
  if (!sharding_.offloads_gradients()) {
    const UnitSlice mirror = memory_.updated_slice(Lent::gradient, submit.unit);
    stream_.copy(gradient.memory.elements(mirror.elements), mirror.memory);
    stream_.zero(gradient.memory);
    gradient.fences = {stream_.record()};
  }
  directory_.when_done(stream_, [&directory = directory_, submit] {
    directory.optimizer.send(message::UnitSubmitted{submit.unit});
  });
  return true;
}

bool ShardOwner::run(shard_lane::Reclaim reclaim) {
  const std::optional<message::UnitUpdated> updated = take(updated_);
  if (!updated) return false;
  TROUPE_ASSERT(updated->unit == reclaim.unit);
  if (sharding_.offloads_state()) return true;
  Region& gradient = memory_.region(Lent::gradient, reclaim.unit, resident);
  gradient.fences = memory_.region(Lent::weights, reclaim.unit, resident).fences = updated->fences;

  // The optimizer has zeroed the gradient that it used. At stage 1 that is only this rank's shard.
  const Range used = sharding_.state(units_[reclaim.unit]);
  if (used.size() < gradient.memory.size()) {
    stream_.wait_all(gradient.fences);
    stream_.zero(gradient.memory.elements({0, used.begin}));
    stream_.zero(gradient.memory.elements({used.end, gradient.memory.size()}));
    gradient.fences = {stream_.record()};
  }
  return true;
}

bool ShardOwner::communicate(GroupKind group, Ticket ticket, const Collective& call,
                             std::initializer_list<Region*> regions) {
  if (!std::exchange(requested_, true)) {
    Fences fences;
    for (const Region* used : regions) fences = joined(std::move(fences), used->fences);
    directory_.communicators.at({group}).send(
        message::CollectiveRequest{lane_.ticket(ticket), call, fences, message::Requester::shard_owner});
  }
  const std::optional<message::CollectiveEnqueued> enqueued = take(enqueued_);
  if (!enqueued) return false;
  TROUPE_ASSERT(enqueued->ticket == lane_.ticket(ticket));
  for (Region* used : regions) used->fences = enqueued->fences;
  requested_ = false;
  return true;
}

}  // namespace troupe
