#include "actors/rank/adapter_owner.hpp"

#include "model/weights/tenant_files.hpp"

namespace troupe {
namespace {

// An all-reduce of an update: of a part of the gradient, of what that has replicated, or of the squared norm.
struct UpdateSum {
  GroupKind group;
  GroupKind part;
};

std::vector<GroupKind> part_groups(const Mesh& mesh) {
  return mesh.expert_size() > 1 ? std::vector{GroupKind::data, GroupKind::expert_data}
                                : std::vector{GroupKind::data};
}

std::vector<UpdateSum> update_sums(const Mesh& mesh) {
  std::vector<UpdateSum> sums;
  for (const GroupKind part : part_groups(mesh))
    sums.insert(sums.end(), {{GroupKind::tensor, part}, {part, part}});
  sums.push_back({GroupKind::world, GroupKind::world});
  return sums;
}

}  // namespace

AdapterOwner::AdapterOwner(const RankPlan& plan, const Mesh& mesh, int64_t rank,
                           const std::filesystem::path& folder, Device& device, Kernels& kernels,
                           Stream& stream, const Directory& directory, Report report)
    : tape_(plan.training.tape),
      mesh_(mesh),
      rank_(rank),
      kernels_(kernels),
      stream_(stream),
      directory_(directory),
      report_(std::move(report)),
      store_(plan.adapter_pool_bytes(), plan.tenants.host_bytes,
             folder / fmt::format("rank-{}-adapter-", rank), device, stream),
      totals_(device.allocate(Memory::device, DType::u8, sizeof(kernel::StepTotals), "the update's state")),
      host_states_(
          device.allocate(Memory::host, DType::u8,
                          control::TenantOrder::window * static_cast<int64_t>(sizeof(kernel::UpdateState)),
                          "the update's state")) {
  const AdapterLayout& layout = layout_for({plan.tenants.max_rank});
  const Adapter largest{layout, {layout, tape_.dtype, true}};
  kernels.prepare(stream, kernel::SumOfSquares{largest.memory.gradient(totals_.view()), squared_norm()});
  for (const KernelCall& call : update_calls(largest, totals_.view(), {})) kernels.prepare(stream, call);
}

Ticket AdapterOwner::tickets_for(const control::TenantOrder& order, const Mesh& mesh) {
  if (order.kind != control::TenantOrder::Kind::update) return 0;
  return std::ranges::count_if(update_sums(mesh),
                               [&](UpdateSum sum) { return mesh.axis(sum.group, 0).size > 1; });
}

void AdapterOwner::on(message::AdapterOrder order) {
  orders_.push_back(std::move(order));
  advance();
}

void AdapterOwner::on(const message::AdaptersReturned& returned) {
  for (const AdapterId id : std::exchange(lent_, {})) store_.fences(id) = returned.fences;
  is_waiting_ = false;
  advance();
}

void AdapterOwner::on(const message::CollectiveEnqueued& enqueued) {
  stream_.wait_all(enqueued.fences);
  is_waiting_ = false;
  advance();
}

void AdapterOwner::advance() {
  while (!is_waiting_ && !orders_.empty() && carry_out(orders_.front())) orders_.pop_front();
}

bool AdapterOwner::carry_out(message::AdapterOrder& order) {
  using Kind = control::TenantOrder::Kind;
  const control::TenantOrder& content = *order.order;
  if (content.kind == Kind::update) return update(content, order.first_ticket);
  if (content.is_pass()) lend(content);
  if (content.kind == Kind::open) answer(content, [&] { open(content); });
  if (content.kind == Kind::save) answer(content, [&] { save(content); });
  if (content.kind == Kind::close) {
    answer(content, [&] {
      if (adapters_.erase(content.adapter) > 0) store_.remove(content.adapter);
    });
  }
  return true;
}

// A file's fault is one client's. If the device has failed, that throws again.
void AdapterOwner::answer(const control::TenantOrder& order, const std::function<void()>& work) {
  control::TenantResult result{order.number};
  try {
    work();
  } catch (const std::runtime_error& error) {
    stream_.synchronize();
    result.error = error.what();
  }
  result.adapters = store_.counts();
  report_(result);
}

const AdapterLayout& AdapterOwner::layout_for(LoraShape shape) {
  return layouts_.try_emplace(shape, tape_.tenant_sites, shape).first->second;
}

void AdapterOwner::open(const control::TenantOrder& order) {
  if (order.start.shape.rank == 0) return;
  const AdapterLayout& layout = layout_for(order.start.shape);
  store_.add(order.adapter, starting_block(layout, tape_.dtype, order.start));
  adapters_.emplace(order.adapter, Adapter{layout, {layout, tape_.dtype, order.start.is_trained}});
}

void AdapterOwner::save(const control::TenantOrder& order) {
  const AdapterLayout& layout = adapters_.at(order.adapter).layout;
  write_block(layout, tape_.dtype, counted(layout), order.file,
              [&](int64_t bytes) { return store_.read(order.adapter, bytes); });
}

// The members of an expert group pool their tokens, each padded as in pad_tokens().
std::vector<TenantRows> AdapterOwner::rows_at_experts(const control::TenantOrder& order) const {
  if (tape_.routers.layers.empty()) return {};
  const auto tokens_in = [](const std::vector<TenantRows>& turn) {
    return turn.empty() ? 0 : turn.back().tokens.end;
  };
  const int64_t widest = tokens_in(*std::ranges::max_element(order.tenants, {}, tokens_in));
  std::vector<TenantRows> pooled;
  int64_t first = 0;
  for (const int64_t member : mesh_.group(GroupKind::expert, rank_).members) {
    const std::vector<TenantRows>& turn = order.tenants.at(mesh_.replica(member).index);
    const Range share = mesh_.axis(GroupKind::sequence, member).share_of(tokens_in(turn));
    for (const TenantRows& rows : turn) {
      const Range tokens = rows.tokens.within(share).shifted(first - share.begin);
      const auto found = adapters_.find(rows.adapter);
      const AdapterId adapter =
          found != adapters_.end() && found->second.layout.shape().mlp ? rows.adapter : 0;
      // Rows that the base's experts alone take can go through them together.
      if (adapter == 0 && !pooled.empty() && pooled.back().adapter == 0 &&
          pooled.back().tokens.end == tokens.begin) {
        pooled.back().tokens.end = tokens.end;
      } else if (!tokens.empty()) {
        pooled.push_back({adapter, tokens});
      }
    }
    first += Partition{widest, mesh_.sequence_size()}.largest();
  }
  return pooled;
}

PassTenant AdapterOwner::tenant_for(const TenantRows& rows) const {
  const auto found = adapters_.find(rows.adapter);
  if (found == adapters_.end()) return {rows};
  const auto& [layout, memory] = found->second;
  const View block = store_.block(rows.adapter);
  return {rows, &layout, memory.weights(block), memory.gradient(block)};
}

void AdapterOwner::lend(const control::TenantOrder& order) {
  const std::vector<TenantRows>& own = order.tenants.at(mesh_.replica(rank_).index);
  const std::vector<TenantRows> pooled = rows_at_experts(order);
  for (const std::vector<TenantRows>* all : {&own, &pooled}) {
    for (const TenantRows& rows : *all) {
      if (adapters_.contains(rows.adapter) && std::ranges::count(lent_, rows.adapter) == 0)
        lent_.push_back(rows.adapter);
    }
  }
  store_.fetch(lent_);
  message::AdaptersLent lent;
  for (const AdapterId id : lent_) std::ranges::copy(store_.fences(id), std::back_inserter(lent.fences));
  for (const TenantRows& rows : own) lent.tenants.push_back(tenant_for(rows));
  for (int64_t index = 0; index < std::ssize(pooled); ++index)
    lent.tenants_at_experts.emplace_back(tenant_for(pooled[index])).index = index;
  is_waiting_ = true;
  directory_.compute.send(std::move(lent));
}

bool AdapterOwner::update(const control::TenantOrder& order, Ticket& ticket) {
  const Adapter& adapter = adapters_.at(order.adapter);
  if (sums_done_ == 0) {
    store_.fetch({&order.adapter, 1});
    stream_.wait_all(store_.fences(order.adapter));
  }
  const View block = store_.block(order.adapter);
  const View gradient = adapter.memory.gradient(block);
  for (const std::vector<UpdateSum> sums = update_sums(mesh_); sums_done_ < sums.size();) {
    const auto [group, part] = sums[sums_done_++];
    if (group == GroupKind::world) {
      stream_.zero(totals_.view());
      for (const Range range : counted(adapter.layout))
        kernels_.launch(stream_, kernel::SumOfSquares{gradient.elements(range), squared_norm()});
    }
    if (mesh_.axis(group, rank_).size == 1) continue;
    const auto [elements, replicated] = adapter.layout.part(part);
    const View values =
        group == GroupKind::world ? squared_norm() : gradient.elements(group == part ? elements : replicated);
    directory_.communicators.at({group}).send(message::CollectiveRequest{
        ticket++, Collective::all_reduce(values), {stream_.record()}, message::Requester::adapter_owner});
    is_waiting_ = true;
    return false;
  }
  sums_done_ = 0;
  for (const KernelCall& call : update_calls(adapter, block, order.step)) kernels_.launch(stream_, call);
  stream_.zero(gradient);
  auto* state = host_states_.view().as<kernel::UpdateState>() + order.number % control::TenantOrder::window;
  stream_.copy(View::bytes_of(AdapterMemory::update(block)), View::bytes_of(state));
  store_.fences(order.adapter) = {stream_.record()};
  directory_.when_done(stream_, [this, state, number = order.number, counts = store_.counts()] {
    report_(control::TenantResult{.number = number, .gradient_norm = state->norm, .adapters = counts});
  });
  return true;
}

std::vector<Range> AdapterOwner::counted(const AdapterLayout& layout) const {
  std::vector<Range> ranges;
  for (const GroupKind group : part_groups(mesh_)) {
    const auto [elements, replicated] = layout.part(group);
    if (mesh_.axis(group, rank_).index == 0)
      ranges.push_back(
          {mesh_.axis(GroupKind::tensor, rank_).index == 0 ? elements.begin : replicated.end, elements.end});
  }
  return ranges;
}

std::array<KernelCall, 2> AdapterOwner::update_calls(const Adapter& adapter, View block,
                                                     const AdamStep& step) const {
  const AdapterMemory& memory = adapter.memory;
  return {kernel::PrepareUpdate{.totals = totals(),
                                .state = AdapterMemory::update(block),
                                .max_norm = step.max_norm,
                                .learning_rate = step.learning_rate,
                                .beta1 = step.beta1,
                                .beta2 = step.beta2},
          kernel::AdamW{{AdapterMemory::update(block),
                         memory.state(block, 0),
                         memory.gradient(block),
                         {0, adapter.layout.size()},
                         step.weight_decay,
                         memory.shares_masters() ? View{} : memory.weights(block)},
                        memory.state(block, 1),
                        memory.state(block, 2),
                        step.beta1,
                        step.beta2,
                        step.epsilon}};
}

}  // namespace troupe
