#include "model/plan/executor.hpp"

#include <algorithm>
#include <map>

#include "core/error.hpp"

namespace troupe {

std::vector<KernelCall> largest_calls(const Tape& tape) {
  std::vector<KernelCall> calls;
  for_each_largest_call(tape, [&](const KernelCall& call) { calls.push_back(call); });
  return calls;
}

void for_each_largest_call(const Tape& tape, const std::function<void(const KernelCall&)>& visit) {
  if (tape.capacity.tokens == 0) return;
  void* const nowhere = reinterpret_cast<void*>(buffer_alignment);  // NOLINT(performance-no-int-to-ptr)
  const auto unbacked = [&](DType dtype, int64_t size = 0) { return View::vector(nowhere, dtype, size); };
  TapeMemory memory{tape, unbacked(DType::u8), unbacked(DType::u8)};
  for (const Unit& unit : tape.parameters.units) {
    memory.weights.push_back(unbacked(unit.kind.storage));
    memory.gradients.push_back(unbacked(DType::f32));
  }
  const Pass pass{.shape = tape.capacity,
                  .round_totals = tape.capacity,
                  .batch = BatchLayout(tape.capacity, tape.columns, tape.needs.rows)
                               .views(unbacked(DType::i32), tape.capacity),
                  .loss = unbacked(DType::f64, 1),
                  .tallies = unbacked(DType::f64, tape.tally_totals().size()),
                  .router_tallies = tape.router_tallies_in(unbacked(DType::f64)),
                  .results = tape.results_in(unbacked(DType::f64), {0, tape.capacity.documents})};
  std::optional<AdapterLayout> layout;
  if (tape.max_tenant_rank > 0) layout.emplace(tape.tenant_sites, LoraShape{tape.max_tenant_rank});
  const PassTenant tenant{{0, {0, INT32_MAX}, {0, INT32_MAX}},
                          layout ? &*layout : nullptr,
                          unbacked(tape.dtype),
                          unbacked(DType::f32)};
  std::vector<View> views;
  for (const Task& task : tape.tasks) {
    const auto* once = std::get_if<Task::Launch>(&task.action);
    const auto* for_each = std::get_if<Task::LaunchForTenants>(&task.action);
    if (once == nullptr && for_each == nullptr) continue;
    views.clear();
    for (const Operand& operand : task.operands) views.push_back(memory.view_of(operand, pass.shape));
    once != nullptr ? visit(once->bind(pass, views)) : for_each->bind(pass, tenant, visit, views);
  }
}

View TapeMemory::view_of(const Operand& operand, const BatchShape& shape) const {
  if (operand.source == Operand::Source::absent || operand.source == Operand::Source::tenant_gradients)
    return {};
  if (operand.source == Operand::Source::value) {
    const Activation& activation = tape.activations[operand.id];
    void* data = (activation.lasting ? lasting : activation.on_host ? host : arena).at(activation.offset);
    const int64_t rows = activation.rows(shape);
    return View::matrix(data, activation.dtype, rows, activation.cols)
        .row_range(operand.rows.within({0, rows}))
        .col_range(operand.cols);
  }
  const Parameter& parameter = tape.parameters.all[operand.id];
  const View unit = (operand.source == Operand::Source::weights ? weights : gradients)[parameter.unit];
  TROUPE_ASSERT(unit.present());
  return parameter.view_in(unit);
}

Executor::Executor(const Program& program, View arena, Device& device, Kernels& kernels, Stream& stream,
                   Stream* transfers)
    : tape_(program.tape),
      lasting_(device.allocate(Memory::device, DType::u8, program.arena.lasting, "constants")),
      memory_{tape_, arena, lasting_.view(), std::vector<View>(tape_.parameters.units.size()),
              std::vector<View>(tape_.parameters.units.size())},
      kernels_(kernels),
      stream_(stream),
      transfers_(transfers),
      gradient_starts_(find_gradient_starts(tape_)),
      replaces_gradient_(tape_.tasks.size()) {
  TROUPE_ASSERT(arena.bytes() >= program.arena.passing);
  if (program.arena.host > 0) {
    TROUPE_ASSERT(transfers != nullptr);
    host_ = device.allocate(Memory::host, DType::u8, program.arena.host, "activation_offloading");
    memory_.host = host_.view();
  }
  for (const Activation& activation : tape_.activations) {
    if (activation.initial.empty()) continue;
    const Buffer staging = device.allocate(Memory::host, activation.dtype, activation.cols, "a constant");
    convert(activation.initial.data(), DType::f32, staging.view().data, activation.dtype, activation.cols);
    stream.copy(staging.view(),
                lasting_.view().elements(Range{0, staging.view().bytes()}.shifted(activation.offset)));
    stream.synchronize();
  }
}

std::vector<Executor::GradientStart> Executor::find_gradient_starts(const Tape& tape) {
  const Parameters& parameters = tape.parameters;
  std::vector<GradientStart> starts(parameters.units.size());
  std::vector<std::map<int64_t, int64_t>> overwritten(starts.size());  // From each range's begin to its end.
  std::vector<bool> started(parameters.all.size());
  for (int task = 0; task < std::ssize(tape.tasks); ++task) {
    for (const Operand& operand : tape.tasks[task].operands) {
      if (operand.source != Operand::Source::gradient || started[operand.id]) continue;
      started[operand.id] = true;
      if (!operand.replaceable) continue;
      const Parameter& parameter = parameters.all[operand.id];
      starts[parameter.unit].overwriting_tasks.push_back(task);
      overwritten[parameter.unit][parameter.offset] = parameter.offset + parameter.rows * parameter.cols;
    }
  }
  for (size_t unit = 0; unit < starts.size(); ++unit) {
    const int64_t size = parameters.units[unit].size;
    overwritten[unit][size] = size;
    int64_t done = 0;
    for (const auto& [begin, end] : overwritten[unit]) {
      if (done < begin) starts[unit].zeroed.push_back({done, begin});
      done = end;
    }
  }
  return starts;
}

void Executor::set_unit(Lent what, int unit, View memory) {
  (what == Lent::weights ? memory_.weights : memory_.gradients)[unit] = memory;
}

void Executor::start_gradient(int unit) {
  for (const Range range : gradient_starts_[unit].zeroed)
    stream_.zero(memory_.gradients[unit].elements(range));
  for (const int task : gradient_starts_[unit].overwriting_tasks) replaces_gradient_[task] = true;
}

void Executor::launch(int index) {
  const Task& task = tape_.tasks[index];
  if (std::holds_alternative<Task::Zero>(task.action)) return stream_.zero(bind(task)[0]);
  if (std::holds_alternative<Task::StartTransfer>(task.action)) return start_transfer(task);
  if (std::holds_alternative<Task::AwaitTransfer>(task.action)) {
    if (const auto arrival = arrivals_.extract(task.operands[1].id)) stream_.wait(arrival.mapped());
    return;
  }
  if (const auto* action = std::get_if<Task::LaunchForTenants>(&task.action))
    return launch_for_each_tenant(*action, bind(task));
  pass_.replaces_gradient = replaces_gradient_[index];
  replaces_gradient_[index] = false;
  kernels_.launch(stream_, std::get<Task::Launch>(task.action).bind(pass_, bind(task)));
}

// One adapter's calls keep their order, since they add to one gradient. An adapter with few rows has too
// little work to share among threads, unless it is at the experts, whose weights it reads.
void Executor::launch_for_each_tenant(const Task::LaunchForTenants& action, std::span<const View> operands) {
  constexpr int64_t few_rows = 128;
  std::map<AdapterId, std::pair<int64_t, std::vector<KernelCall>>> by_adapter;
  for (const PassTenant& tenant : pass_.*action.tenants) {
    auto& work = by_adapter[tenant.rows.adapter];
    work.first += tenant.rows.tokens.size();
    action.bind(
        pass_, tenant, [&work](const KernelCall& call) { work.second.push_back(call); }, operands);
  }
  std::vector<std::vector<KernelCall>> small;
  for (auto& [adapter, work] : by_adapter) {
    auto& [rows, calls] = work;
    if (rows > few_rows || action.tenants != &Pass::tenants) {
      for (const KernelCall& call : calls) kernels_.launch(stream_, call);
    } else if (!calls.empty()) {
      small.push_back(std::move(calls));
    }
  }
  kernels_.launch_side_by_side(stream_, small);
}

// The tasks so far have written its source, and have finished with the memory of its destination.
void Executor::start_transfer(const Task& task) {
  const std::span<const View> views = bind(task);
  if (views[0].size() == 0) return;
  transfers_->wait(stream_.record());
  transfers_->copy(views[0], views[1]);
  arrivals_.emplace(task.operands[1].id, transfers_->record());
}

std::pair<GroupKind, Collective> Executor::bind_exchange(int index) {
  const Task& task = tape_.tasks[index];
  const auto& action = std::get<Task::Exchange>(task.action);
  return {action.group, action.bind(pass_, bind(task))};
}

std::span<const View> Executor::bind(const Task& task) {
  operands_.clear();
  for (const Operand& operand : task.operands) operands_.push_back(view_of(operand));
  return operands_;
}

}  // namespace troupe
