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
      seed_(plan.seed),
      kernels_(kernels),
      stream_(stream),
      upload_stream_(upload_stream),
      directory_(directory),
      memory_(plan, device),
      lane_(&Plan::shards),
      micro_batches_(units_.size()) {
  if (plan.training.last.buffers.gradients.empty()) return;
  const View buffer = memory_.region(Lent::gradient, 0, 0).memory;
  kernels.prepare(stream, kernel::Add{buffer, buffer});
  for (int unit = 0; unit < std::ssize(plan.trained_units()); ++unit) {
    if (!units_[unit].kind.pure) continue;
    const View table = memory_.segment_table(unit);
    upload_segments(device, stream, units_[unit].segments, table);
    kernels.prepare(stream, kernel::RoundedAdd{.segments = {table.as<kernel::Segment>(), 1},
                                               .input = buffer,
                                               .sum = View::vector(buffer.data, DType::bf16, buffer.size())});
  }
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
  Region& target = memory_.region(Lent::weights, fetch.unit, fetch.buffer);
  const View place = fetch.buffer == resident
                         ? memory_.resident_slice(Lent::weights, fetch.unit).part(source.elements).memory
                         : memory_.whole(Lent::weights, fetch.unit, fetch.buffer).elements(source.elements);
  upload_stream_.wait_all(target.fences);
  upload_stream_.copy(source.memory, place);
  home.fences = target.fences = {upload_stream_.record()};
  return true;
}

bool ShardOwner::run(shard_lane::Gather gather) {
  const Unit& unit = units_[gather.unit];
  Region& target = memory_.region(Lent::weights, gather.unit, gather.buffer);
  const View all = memory_.whole(Lent::weights, gather.unit, gather.buffer);
  const View own =
      sharding_.offloads_weights()
          ? all.elements(sharding_.shard(unit))
          : memory_.resident_slice(Lent::weights, gather.unit).part(sharding_.shard(unit)).memory;
  return communicate(unit.kind.group, gather.ticket, sharding_.gather(unit, own, all),
                     {&memory_.region(Lent::weights, gather.unit, resident), &target});
}

bool ShardOwner::run(shard_lane::Lend loan) {
  const Region& lent = memory_.region(loan.what, loan.unit, loan.buffer);
  // A resident gradient adds up a step's micro-batches, and a buffer has just one.
  const bool holds_leftovers =
      loan.what == Lent::gradient && (loan.buffer != resident || lane_.agenda().starts_gradient());
  directory_.compute.send(message::Loan{
      loan.what, loan.unit, memory_.whole(loan.what, loan.unit, loan.buffer), lent.fences, holds_leftovers});
  return true;
}

bool ShardOwner::run(shard_lane::Recall loan) {
  const std::optional<message::LoanReturned> returned = take(returned_);
  if (!returned) return false;
  TROUPE_ASSERT(returned->what == loan.what && returned->unit == loan.unit);
  memory_.region(loan.what, loan.unit, loan.buffer).fences = returned->fences;
  return true;
}

bool ShardOwner::run(shard_lane::SumReplicas sum) {
  Region& gradient = memory_.region(Lent::gradient, sum.unit, sum.buffer);
  return communicate(GroupKind::tensor, sum.ticket,
                     Collective::all_reduce(gradient.memory.elements(units_[sum.unit].replicated)),
                     {&gradient});
}

bool ShardOwner::run(shard_lane::Reduce reduce) {
  const Unit& unit = units_[reduce.unit];
  Region& gradient = memory_.region(Lent::gradient, reduce.unit, reduce.buffer);
  const View all = memory_.whole(Lent::gradient, reduce.unit, reduce.buffer);
  return communicate(unit.kind.group, reduce.ticket,
                     sharding_.reduce(unit, all, all.elements(sharding_.shard(unit))), {&gradient});
}

bool ShardOwner::run(shard_lane::Drain drain) {
  Region& buffer = memory_.region(Lent::gradient, drain.unit, drain.buffer);
  Region& shard = memory_.region(Lent::gradient, drain.unit, resident);
  const View part = buffer.memory.elements(sharding_.gradients(units_[drain.unit]));
  stream_.wait_all(joined(buffer.fences, shard.fences));
  if (units_[drain.unit].kind.pure) {
    add_rounded(drain.unit, part, shard.memory);
  } else if (lane_.agenda().starts_gradient()) {
    stream_.copy(part, shard.memory);
  } else if (sharding_.offloads_gradients()) {
    add_to_host(part, shard.memory);
  } else {
    kernels_.launch(stream_, kernel::Add{part, shard.memory});
  }
  buffer.fences = shard.fences = {stream_.record()};
  return true;
}

// The sum is brought back to the device, so that no buffer waits for the CPU.
void ShardOwner::add_to_host(View part, View sum) {
  const View scratch = memory_.drain_scratch();
  for (Range next{0, scratch.size()}; next.begin < sum.size(); next = next.shifted(scratch.size())) {
    const Range range = next.within({0, sum.size()});
    const View earlier = scratch.elements({0, range.size()});
    stream_.copy(sum.elements(range), earlier);
    kernels_.launch(stream_, kernel::Add{earlier, part.elements(range)});
  }
  stream_.copy(part, sum);
}

void ShardOwner::add_rounded(int unit, View part, View sum) {
  const bool replaces = lane_.agenda().starts_gradient();
  if (replaces) micro_batches_[unit] = 0;
  const int32_t key = rounding_key(seed_, lane_.agenda().round().step, micro_batches_[unit]++);
  const auto add = [&](Range range, View to) {
    const kernel::Segments segments{memory_.segment_table(unit).as<kernel::Segment>(),
                                    std::ssize(units_[unit].segments),
                                    sharding_.gradients(units_[unit]).begin + range.begin};
    kernels_.launch(stream_, kernel::RoundedAdd{segments, key, part.elements(range), to, replaces});
  };
  if (!sharding_.offloads_gradients()) return add({0, sum.size()}, sum);
  const View scratch = memory_.drain_scratch();
  for (Range next{0, scratch.size()}; next.begin < sum.size(); next = next.shifted(scratch.size())) {
    const Range range = next.within({0, sum.size()});
    const View staged = View::vector(scratch.data, sum.dtype, range.size());
    if (!replaces) stream_.copy(sum.elements(range), staged);
    add(range, staged);
    stream_.copy(staged, sum.elements(range));
  }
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
    stream_.copy(memory_.resident_slice(Lent::gradient, submit.unit).part(mirror.elements).memory,
                 mirror.memory);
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
  for (const Lent what : {Lent::weights, Lent::gradient})
    memory_.region(what, reclaim.unit, resident).fences = updated->fences;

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
