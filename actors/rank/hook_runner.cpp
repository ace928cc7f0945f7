#include "actors/rank/hook_runner.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe {
namespace {

GroupSpec checked_group(const HookCall& call, Axis world) {
  const std::vector<int64_t>& members = call.members;
  const auto require = [&](bool condition, const std::string& rule) {
    if (!condition)
      throw InputError("a hook on rank {} names the group '{}' of ranks {}, but {}", world.index, call.group,
                       fmt::join(members, ", "), rule);
  };
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  require(!call.group.empty() && std::ranges::all_of(call.group, is_plain),
          "a name has only letters, digits, _ and -");
  require(std::ranges::none_of(built_in_groups, [&](GroupKind kind) { return call.group == name_of(kind); }),
          "that name is a built-in group's");
  require(members.size() >= 2, "a group has at least two members");
  require(std::ranges::adjacent_find(members, std::greater_equal()) == members.end(), "members must ascend");
  require(members.front() >= 0 && members.back() < world.size,
          fmt::format("the ranks are 0 to {}", world.size - 1));
  GroupSpec spec{call.group, members, std::ranges::find(members, world.index) - members.begin()};
  require(spec.index < spec.size(), "only members make a group's calls");
  require(call.call.suits(spec.index, spec.size()),
          fmt::format("the sizes of its {} do not fit together", name_of(call.call.kind)));
  const bool sums =
      call.call.kind == Collective::Kind::all_reduce || call.call.kind == Collective::Kind::reduce_scatter;
  require(!sums || (call.call.whole.dtype != DType::i32 && call.call.whole.dtype != DType::u8),
          "only floating-point numbers can be summed");
  return spec;
}

}  // namespace

HookRunner::HookRunner(std::vector<Hook*> hooks, double loss_scale, const RankPlan& plan, Axis world,
                       Device& device, Stream& stream, const Directory& directory)
    : hooks_(std::move(hooks)), stream_(stream), directory_(directory), loss_scale_(loss_scale) {
  int64_t size = 0;
  int64_t staged = 0;
  for (const Unit& unit : plan.trained_units()) {
    size += plan.sharding.parts(unit).largest();
    if (unit.kind.pure && plan.sharding.offloads_state())
      staged = std::max(staged, plan.sharding.shard(unit).size());
  }
  if (staged > 0)
    staging_ = device.allocate(Memory::device, DType::bf16, staged, "the gradient that hooks see");
  gradient_ = device.allocate(Memory::device, DType::f32, size, "the gradient that hooks see");
  int64_t start = 0;
  for (const Unit& unit : plan.trained_units()) {
    const Range shard = plan.sharding.shard(unit);
    slices_.push_back(
        {static_cast<int>(slices_.size()), shard, gradient_.view().elements({start, start + shard.size()})});
    start += plan.sharding.parts(unit).largest();
  }
  for (Hook* hook : hooks_) {
    for (const HookCall& call : hook->plan({world, plan.training.tape.parameters, plan.sharding, device,
                                            stream, gradient_.view(), slices_}))
      add(call, world);
  }
  stream.synchronize();
}

void HookRunner::add(const HookCall& call, Axis world) {
  const GroupSpec spec = checked_group(call, world);
  const auto group = static_cast<int>(std::ranges::find(groups_, spec) - groups_.begin());
  if (group == std::ssize(groups_)) groups_.push_back(spec);
  calls_.push_back({group, call.call});
}

void HookRunner::on(message::Start /*start*/) {
  directory_.optimizer.send(message::EmptySnapshot{slices_, staging_.view()});
}

void HookRunner::on(const message::Snapshot& snapshot) {
  stream_.wait_all(snapshot.fences);
  Ticket ticket = snapshot.first_ticket;
  for (const Call& call : calls_) {
    directory_.communicators.at({GroupKind::custom, call.group})
        .send(message::CollectiveRequest{ticket++, call.call, snapshot.fences, message::Requester::hooks});
  }
}

void HookRunner::on(const message::CollectiveEnqueued& enqueued) {
  stream_.wait_all(enqueued.fences);
  ++enqueued_;
  advance();
}

void HookRunner::on(const message::RoundDone& done) {
  done_.push_back(done);
  advance();
}

void HookRunner::advance() {
  for (; !done_.empty(); done_.pop_front()) {
    const message::RoundDone& done = done_.front();
    if (done.round.updates) {
      if (enqueued_ < calls_.size()) return;
      enqueued_ = 0;
      stream_.synchronize();
      const HookStep step{done.round.step, std::exchange(loss_scale_, done.update.loss_scale),
                          done.update.skip != 0};
      for (Hook* hook : hooks_) hook->after_step(step);
      stream_.synchronize();
      directory_.optimizer.send(message::EmptySnapshot{slices_, staging_.view()});
    }
    directory_.trainer.send(done);
  }
}

}  // namespace troupe
