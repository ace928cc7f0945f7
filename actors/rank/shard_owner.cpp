#include "actors/rank/shard_owner.hpp"

#include <numeric>

namespace troupe {
namespace {

std::vector<int64_t> larger_of_each(std::vector<int64_t> sizes, const std::vector<int64_t>& others) {
  sizes.resize(std::max(sizes.size(), others.size()));
  for (size_t i = 0; i < others.size(); ++i) sizes[i] = std::max(sizes[i], others[i]);
  return sizes;
}

Fences joined(Fences fences, const Fences& more) {
  fences.insert(fences.end(), more.begin(), more.end());
  return fences;
}

}  // namespace

ShardOwner::ShardOwner(const Programs& programs, const Sharding& sharding, Device& device, Kernels& kernels,
                       Stream& stream, const Directory& directory)
    : units_(programs.training.tape.parameters.units),
      sharding_(sharding),
      kernels_(kernels),
      stream_(stream),
      directory_(directory),
      lane_(programs, &Plan::shards) {
  const auto allocate = [&](DType dtype, std::vector<Region>& regions, const std::vector<int64_t>& sizes,
                            std::string_view purpose) {
    Buffer buffer = device.allocate(Memory::device, dtype,
                                    std::accumulate(sizes.begin(), sizes.end(), int64_t{0}), purpose);
    Range range;
    for (const int64_t size : sizes) {
      range = {range.end, range.end + size};
      regions.push_back({buffer.view().elements(range)});
    }
    return buffer;
  };
  std::vector<int64_t> weight_sizes;
  std::vector<int64_t> gradient_sizes;
  for (const Unit& unit : units_) {
    weight_sizes.push_back(sharding.weights(unit).size());
    gradient_sizes.push_back(sharding.gradients(unit).size());
  }
  const SlotSizes& slots = programs.training.last.slots;
  weights_.resident_memory =
      allocate(programs.training.tape.dtype, weights_.residents, weight_sizes, "weights");
  weights_.slot_memory =
      allocate(programs.training.tape.dtype, weights_.slots,
               larger_of_each(slots.weights, programs.evaluation.last.slots.weights), "gathered weights");
  gradients_.resident_memory = allocate(DType::f32, gradients_.residents, gradient_sizes, "gradients");
  gradients_.slot_memory = allocate(DType::f32, gradients_.slots, slots.gradients, "unreduced gradients");
  if (sharding.shards_gradients())
    kernels.prepare(stream, kernel::Add{gradients_.slots[0].memory, gradients_.slots[0].memory});
}

std::vector<UnitSlice> ShardOwner::resident_weights() const {
  std::vector<UnitSlice> slices(units_.size());
  for (int unit = 0; unit < std::ssize(units_); ++unit) slices[unit] = resident_slice(Lent::weights, unit);
  return slices;
}

std::vector<OptimizerShare> ShardOwner::optimizer_shares() const {
  std::vector<OptimizerShare> shares;
  for (int unit = 0; unit < std::ssize(units_); ++unit) {
    const Range state = sharding_.state(units_[unit]);
    shares.push_back({resident_slice(Lent::weights, unit).part(state),
                      resident_slice(Lent::gradient, unit).part(state), sharding_.counted(units_[unit]),
                      units_[unit].decayed.within(state)});
  }
  return shares;
}

int64_t ShardOwner::resident_bytes(Lent what) const {
  return (what == Lent::weights ? weights_ : gradients_).resident_memory.view().bytes();
}

int64_t ShardOwner::slot_bytes() const {
  return weights_.slot_memory.view().bytes() + gradients_.slot_memory.view().bytes();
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

bool ShardOwner::run(shard_lane::Gather gather) {
  const Unit& unit = units_[gather.unit];
  Region& target = region(Lent::weights, gather.unit, gather.slot);
  const View shard = resident_slice(Lent::weights, gather.unit).part(sharding_.shard(unit)).memory;
  return communicate(GroupKind::data, gather.ticket,
                     Collective::all_gather(shard, whole(target, gather.unit), sharding_.parts(unit)),
                     {&weights_.residents[gather.unit], &target});
}

bool ShardOwner::run(shard_lane::Lend loan) {
  const Region& lent = region(loan.what, loan.unit, loan.slot);
  directory_.compute.send(message::Loan{loan.what, loan.unit, whole(lent, loan.unit), lent.fences});
  return true;
}

bool ShardOwner::run(shard_lane::Recall loan) {
  const std::optional<message::LoanReturned> returned = take(returned_);
  if (!returned) return false;
  TROUPE_ASSERT(returned->what == loan.what && returned->unit == loan.unit);
  region(loan.what, loan.unit, loan.slot).fences = returned->fences;
  return true;
}

bool ShardOwner::run(shard_lane::SumReplicas sum) {
  Region& gradient = region(Lent::gradient, sum.unit, sum.slot);
  return communicate(GroupKind::tensor, sum.ticket,
                     Collective::all_reduce(gradient.memory.elements(units_[sum.unit].replicated)),
                     {&gradient});
}

bool ShardOwner::run(shard_lane::Reduce reduce) {
  const Unit& unit = units_[reduce.unit];
  Region& gradient = region(Lent::gradient, reduce.unit, reduce.slot);
  const View all = whole(gradient, reduce.unit);
  const Collective call =
      sharding_.shards_state()
          ? Collective::reduce_scatter(all, all.elements(sharding_.shard(unit)), sharding_.parts(unit))
          : Collective::all_reduce(all);
  return communicate(GroupKind::data, reduce.ticket, call, {&gradient});
}

bool ShardOwner::run(shard_lane::Drain drain) {
  Region& slot = gradients_.slots[drain.slot];
  Region& shard = gradients_.residents[drain.unit];
  stream_.wait_all(joined(slot.fences, shard.fences));
  kernels_.launch(stream_,
                  kernel::Add{slot.memory.elements(sharding_.shard(units_[drain.unit])), shard.memory});
  stream_.zero(whole(slot, drain.unit));
  slot.fences = shard.fences = {stream_.record()};
  return true;
}

bool ShardOwner::run(shard_lane::Submit submit) {
  directory_.optimizer.send(message::UnitSubmitted{
      submit.unit, joined(weights_.residents[submit.unit].fences, gradients_.residents[submit.unit].fences)});
  return true;
}

bool ShardOwner::run(shard_lane::Reclaim reclaim) {
  const std::optional<message::UnitUpdated> updated = take(updated_);
  if (!updated) return false;
  TROUPE_ASSERT(updated->unit == reclaim.unit);
  Region& gradient = gradients_.residents[reclaim.unit];
  gradient.fences = weights_.residents[reclaim.unit].fences = updated->fences;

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
    directory_.communicators.at(group).send(
        message::CollectiveRequest{lane_.ticket(ticket), call, fences, message::Requester::shard_owner});
  }
  const std::optional<message::CollectiveEnqueued> enqueued = take(enqueued_);
  if (!enqueued) return false;
  TROUPE_ASSERT(enqueued->ticket == lane_.ticket(ticket));
  for (Region* used : regions) used->fences = enqueued->fences;
  requested_ = false;
  return true;
}

ShardOwner::Region& ShardOwner::region(Lent what, int unit, int slot) {
  Store& store = what == Lent::weights ? weights_ : gradients_;
  return slot == resident ? store.residents[unit] : store.slots[slot];
}

UnitSlice ShardOwner::resident_slice(Lent what, int unit) const {
  if (what == Lent::weights) return {unit, sharding_.weights(units_[unit]), weights_.residents[unit].memory};
  return {unit, sharding_.gradients(units_[unit]), gradients_.residents[unit].memory};
}

}  // namespace troupe
