#include <algorithm>
#include <deque>
#include <troupe/hooks.hpp>

#include "actors/rank/hook.hpp"
#include "actors/rank/worker.hpp"
#include "api/library/app_request.hpp"
#include "core/error.hpp"
#include "core/process.hpp"

namespace troupe {
namespace {

constexpr int64_t staging_floats = 1 << 18;

DeviceFloats floats_of(View view) { return {view.as<float>(), view.size()}; }

// Runs an app's StepHook as one of a rank's hooks.
class AppHook final : public Hook, private HookPlanner, private FinishedStep {
 public:
  explicit AppHook(std::unique_ptr<StepHook> hook) : hook_(std::move(hook)) {}

  std::vector<HookCall> plan(const HookSetup& setup) override {
    setup_.emplace(setup);
    staging_ =
        setup.device.allocate(Memory::host, DType::f32, staging_floats, "a hook's reading and writing");
    try {
      hook_->plan(*this);
    } catch (const std::exception& error) {
      throw InputError("a hook on rank {} could not plan: {}", rank(), error.what());
    }
    return std::move(calls_);
  }

  void after_step(const HookStep& step) override {
    step_ = step;
    hook_->after_step(*this);
  }

 private:
  int64_t rank() const override { return setup_->world.index; }
  int64_t ranks() const override { return setup_->world.size; }
  DeviceFloats gradient() const override { return floats_of(setup_->gradient); }

  std::vector<GradientPiece> gradient_pieces() const override {
    std::vector<GradientPiece> pieces;
    for (const UnitSlice& slice : setup_->slices) {
      const int64_t any_size = setup_->parameters.units[slice.unit].size;
      for (const auto& [tensor, box, elements] :
           setup_->parameters.fragments(slice.unit, slice.elements, any_size))
        pieces.push_back({tensor->name, box.rows.begin, box.rows.size(), box.cols.begin, box.cols.size(),
                          floats_of(slice.part(elements).memory)});
    }
    return pieces;
  }

  DeviceFloats allocate(int64_t size) override {
    if (size <= 0) throw InputError("it asks for {} floats", size);
    return floats_of(
        buffers_.emplace_back(setup_->device.allocate(Memory::device, DType::f32, size, "a hook")).view());
  }

  void all_gather(const RankGroup& group, DeviceFloats part, DeviceFloats whole) override {
    add(group,
        Collective::all_gather(view_of(part), view_of(whole), {whole.size, std::ssize(group.members)}));
  }
  void reduce_scatter(const RankGroup& group, DeviceFloats whole, DeviceFloats part) override {
    add(group,
        Collective::reduce_scatter(view_of(whole), view_of(part), {whole.size, std::ssize(group.members)}));
  }
  void all_reduce(const RankGroup& group, DeviceFloats values) override {
    add(group, Collective::all_reduce(view_of(values)));
  }
  void broadcast(const RankGroup& group, DeviceFloats values) override {
    add(group, Collective::broadcast(view_of(values)));
  }
  void add(const RankGroup& group, Collective call) {
    calls_.push_back({group.name, group.members, std::move(call)});
  }

  int64_t step() const override { return step_.step; }
  double loss_scale() const override { return step_.loss_scale; }
  bool skipped() const override { return step_.skipped; }

  std::vector<float> read(DeviceFloats from) override {
    const View source = view_of(from);
    std::vector<float> values(from.size);
    in_runs(from.size, [&](Range run, View staging) {
      setup_->stream.copy(source.elements(run), staging);
      setup_->stream.synchronize();
      std::copy_n(staging.as<float>(), run.size(), values.begin() + run.begin);
    });
    return values;
  }

  void write(std::span<const float> values, DeviceFloats to) override {
    if (std::ssize(values) != to.size)
      throw InputError("a hook writes {} floats into {}", values.size(), to.size);
    const View target = view_of(to);
    in_runs(to.size, [&](Range run, View staging) {
      std::copy_n(values.begin() + run.begin, run.size(), staging.as<float>());
      setup_->stream.copy(staging, target.elements(run));
      setup_->stream.synchronize();
    });
  }

  void in_runs(int64_t size, const std::function<void(Range, View staging)>& move) const {
    for (int64_t begin = 0; begin < size; begin += staging_floats) {
      const Range run{begin, std::min(size, begin + staging_floats)};
      move(run, staging_.view().elements({0, run.size()}));
    }
  }

  // On a GPU a stray pointer would cost the device, with no word of the cause.
  View view_of(DeviceFloats floats) const {
    const auto holds = [&](View memory) {
      const auto offset = reinterpret_cast<uintptr_t>(floats.data) - reinterpret_cast<uintptr_t>(memory.data);
      return offset <= static_cast<uintptr_t>(memory.bytes()) && floats.size >= 0 &&
             floats.size <= memory.size() - static_cast<int64_t>(offset / sizeof(float));
    };
    if (!holds(setup_->gradient) && std::ranges::none_of(buffers_, holds, &Buffer::view))
      throw InputError("{} floats lie neither within the gradient nor within what the hook allocated",
                       floats.size);
    return View::vector(floats.data, DType::f32, floats.size);
  }

  const std::unique_ptr<StepHook> hook_;
  std::optional<HookSetup> setup_;
  std::deque<Buffer> buffers_;
  Buffer staging_;
  std::vector<HookCall> calls_;
  HookStep step_;
};

std::unique_ptr<Hook> adopt(std::unique_ptr<StepHook> hook) {
  return std::make_unique<AppHook>(std::move(hook));
}

}  // namespace
inline namespace v1 {

std::optional<int> rank_main(int argc, char** argv,
                             const std::function<StepHooks(const std::string&)>& make_hooks) {
  const Environment environment = Environment::of_process();
  const std::optional<std::string> marked = environment.get(hooks_variable);
  const std::vector<std::string> words(argv, argv + argc);
  if (!marked || words.size() != 5 || words[1] != "rank") return std::nullopt;

  const auto make = [&] {
    std::vector<std::unique_ptr<Hook>> hooks;
    for (std::unique_ptr<StepHook>& hook : make_hooks(marked->substr(1))) {
      if (!hook) throw InputError("the function given to rank_main made a null hook");
      hooks.push_back(adopt(std::move(hook)));
    }
    return hooks;
  };
  harden_process();
  try {
    run_worker({words[3], std::stoll(words[2]), std::stoi(words[4])}, environment, make);
    return 0;
  } catch (const std::exception&) {
    // This happens only without a supervisor to tell.
    return 1;
  }
}

}  // namespace v1
}  // namespace troupe
