#include "actors/rank/adapter_owner.hpp"

#include "model/weights/tenant_files.hpp"

namespace troupe {

AdapterOwner::AdapterOwner(const RankPlan& plan, const Mesh& mesh, int64_t rank,
                           const std::filesystem::path& folder, Device& device, Kernels& kernels,
                           Stream& stream, const Directory& directory, Report report)
    : tape_(plan.training.tape),
      tensor_(mesh.axis(GroupKind::tensor, rank)),
      data_(mesh.axis(GroupKind::data, rank)),
      turn_(mesh.replica(rank).index),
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
  kernels.prepare(stream, measure_call(largest, totals_.view()));
  for (const KernelCall& call : update_calls(largest, totals_.view(), {})) kernels.prepare(stream, call);
}

Ticket AdapterOwner::tickets_for(const control::TenantOrder& order, const Sharding& sharding) {
  if (order.kind != control::TenantOrder::Kind::update) return 0;
  return (sharding.has_tensor_peers() ? 2 : 0) + (sharding.has_peers(GroupKind::data) ? 1 : 0);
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
  if (data_.index > 0) return;
  write_block(adapters_.at(order.adapter).layout, tape_.dtype, tensor_, order.file,
              [&](int64_t bytes) { return store_.read(order.adapter, bytes); });
}

void AdapterOwner::lend(const control::TenantOrder& order) {
  const std::vector<TenantRows>& own = order.tenants.at(turn_);
  for (const TenantRows& rows : own) {
    if (adapters_.contains(rows.adapter) && std::ranges::count(lent_, rows.adapter) == 0)
      lent_.push_back(rows.adapter);
  }
  store_.fetch(lent_);
  message::AdaptersLent lent;
  for (const AdapterId id : lent_) std::ranges::copy(store_.fences(id), std::back_inserter(lent.fences));
  for (const TenantRows& rows : own) {
    const auto found = adapters_.find(rows.adapter);
    if (found == adapters_.end()) {
      lent.tenants.push_back({rows});
      continue;
    }
    const auto& [layout, memory] = found->second;
    const View block = store_.block(rows.adapter);
    lent.tenants.push_back({rows, &layout, memory.weights(block), memory.gradient(block)});
  }
  is_waiting_ = true;
  directory_.compute.send(std::move(lent));
}

bool AdapterOwner::update(const control::TenantOrder& order, Ticket& ticket) {
  const Adapter& adapter = adapters_.at(order.adapter);
  if (next_sum_ == Sum::replicas) {
    store_.fetch({&order.adapter, 1});
    stream_.wait_all(store_.fences(order.adapter));
  }
  const View block = store_.block(order.adapter);
  const View gradient = adapter.memory.gradient(block);
  while (next_sum_ != Sum::none) {
    const Sum sum = std::exchange(next_sum_, static_cast<Sum>(static_cast<int>(next_sum_) + 1));
    if (sum == Sum::norm) {
      stream_.zero(totals_.view());
      kernels_.launch(stream_, measure_call(adapter, block));
    }
    if ((sum == Sum::gradient ? data_ : tensor_).size == 1) continue;
    const View values = sum == Sum::replicas   ? gradient.elements(adapter.layout.unit().replicated)
                        : sum == Sum::gradient ? gradient
                                               : squared_norm();
    directory_.communicators.at({sum == Sum::gradient ? GroupKind::data : GroupKind::tensor})
        .send(message::CollectiveRequest{
            ticket++, Collective::all_reduce(values), {stream_.record()}, message::Requester::adapter_owner});
    is_waiting_ = true;
    return false;
  }
  next_sum_ = Sum::replicas;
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

KernelCall AdapterOwner::measure_call(const Adapter& adapter, View block) const {
  const Unit& unit = adapter.layout.unit();
  const Range counted{tensor_.index == 0 ? 0 : unit.replicated.end, unit.size};
  return kernel::SumOfSquares{adapter.memory.gradient(block).elements(counted), squared_norm()};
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
          kernel::AdamW{{AdapterMemory::update(block), memory.state(block, 0), memory.gradient(block),
                         adapter.layout.unit().decayed, step.weight_decay,
                         memory.shares_masters() ? View{} : memory.weights(block)},
                        memory.state(block, 1),
                        memory.state(block, 2),
                        step.beta1,
                        step.beta2,
                        step.epsilon}};
}

}  // namespace troupe
