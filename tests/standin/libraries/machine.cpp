#include "tests/standin/libraries/machine.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <fmt/format.h>
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <utility>

#include "core/environment.hpp"
#include "core/error.hpp"
#include "kernels/activation.hpp"
#include "kernels/update.hpp"

namespace troupe::standin {
namespace {

constexpr int violation_status = 70;

[[noreturn]] void refuse_variable(const std::string& name, const std::string& value, std::string_view form) {
  fmt::print(stderr, "CUDA stand-in: {} is \"{}\", but must be {}\n", name, value, form);
  std::_Exit(violation_status);
}

int64_t read_number(const Environment& environment, const std::string& name, int64_t fallback, int64_t least,
                    int64_t most) {
  const std::optional<std::string> text = environment.get(name);
  if (!text) return fallback;
  std::istringstream input(*text);
  int64_t number = 0;
  if (!(input >> number) || !input.eof() || number < least || number > most)
    refuse_variable(name, *text, fmt::format("a number from {} to {}", least, most));
  return number;
}

std::optional<BrokenLink> read_link(const Environment& environment, const std::string& name) {
  const std::optional<std::string> text = environment.get(name);
  if (!text) return std::nullopt;
  std::istringstream input(*text);
  BrokenLink link;
  char dash = 0;
  std::string rest;
  input >> link.first >> dash >> link.second >> rest;
  link.only_peer_to_peer = rest.ends_with(":p2p");
  if (link.only_peer_to_peer) rest.resize(rest.rfind(':'));
  if (dash != '-' || (rest != ":zeros" && rest != ":hang"))
    refuse_variable(name, *text, "like 0-1:zeros, 0-1:hang or 0-1:hang:p2p");
  link.effect = rest == ":zeros" ? BrokenLink::Effect::zeros : BrokenLink::Effect::hang;
  return link;
}

std::set<Fault> read_faults(const Environment& environment, const std::string& name) {
  constexpr std::array<std::string_view, 16> names{
      "tensor_cores_wrong", "gate_skipped",     "cublas_first_wrong",    "cublas_first_faults",
      "cublas_wrong",       "cudnn_wrong",      "cudnn_ignores_strides", "cudnn_window_too_wide",
      "cudnn_faults",       "cudnn_crashes",    "cudnn_hangs",           "nvls_start_fails",
      "nccl_start_fails",   "nccl_start_hangs", "cublas_splits_depth",   "gate_skipped_on_gpu_1"};
  std::set<Fault> faults;
  std::istringstream input(environment.get(name).value_or(""));
  for (std::string word; std::getline(input, word, ',');) {
    const auto* found = std::ranges::find(names, word);
    if (found == names.end()) refuse_variable(name, word, fmt::format("among {}", fmt::join(names, ", ")));
    faults.insert(static_cast<Fault>(found - names.begin()));
  }
  return faults;
}

std::optional<HangingKernel> read_hang(const Environment& environment, const std::string& name) {
  const std::optional<std::string> text = environment.get(name);
  if (!text) return std::nullopt;
  std::istringstream input(*text);
  HangingKernel hang;
  char colon = 0;
  if (!std::getline(input >> hang.gpu >> colon >> hang.launch >> colon, hang.name))
    refuse_variable(name, *text, "like 1:20:rms norm");
  return hang;
}

void write_counts(const std::string& path, const Counts& counts) {
  std::ofstream(path) << "kernel_launches " << counts.kernel_launches << "\ncollectives "
                      << counts.collectives << "\nrooted_collectives " << counts.rooted_collectives
                      << "\ndescriptors " << counts.descriptors << "\nallocations " << counts.allocations
                      << "\nfrees " << counts.frees << "\npageable_copies " << counts.pageable_copies
                      << "\nstream_synchronizations " << counts.stream_synchronizations
                      << "\ndevice_synchronizations " << counts.device_synchronizations
                      << "\nevent_synchronizations " << counts.event_synchronizations << "\n";
}

}  // namespace

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

Machine& Machine::instance() {
  static auto* const machine = new Machine;
  return *machine;
}

Machine::Machine() {
  const Environment environment = Environment::of_process();
  options.gpus =
      static_cast<int>(read_number(environment, "TROUPE_STANDIN_GPUS", options.gpus, -1, most_gpus));
  options.seed = read_number(environment, "TROUPE_STANDIN_SEED", 0, 0, INT64_MAX);
  options.broken_link = read_link(environment, "TROUPE_STANDIN_BROKEN_LINK");
  options.capability =
      static_cast<int>(read_number(environment, "TROUPE_STANDIN_CAPABILITY", options.capability, 50, 129));
  options.has_cudnn = environment.enabled("TROUPE_STANDIN_CUDNN");
  options.faults = read_faults(environment, "TROUPE_STANDIN_FAULTS");
  options.hanging_kernel = read_hang(environment, "TROUPE_STANDIN_HANG");
  options.dry = environment.get("TROUPE_STANDIN_DRY");
  if (options.dry) options.memory = int64_t{80} << 30;
  counts_prefix_ = environment.get("TROUPE_STANDIN_COUNTS");
  std::atexit([] { instance().at_exit(); });
}

void Machine::at_exit() {
  const Lock held = lock();
  if (counts_prefix_) write_counts(fmt::format("{}.{}", *counts_prefix_, ::getpid()), counts);
  if (options.dry && !work.empty()) {
    std::ofstream file(*options.dry);
    for (const auto& [name, count] : work) file << count << ' ' << name << '\n';
  }
  if (violations.empty()) return;
  std::fflush(nullptr);
  std::_Exit(violation_status);
}

void Machine::launch(CUstream_st& stream, const char* name, std::function<void()> body) {
  ++counts.kernel_launches;
  ++work[name];
  if (options.dry && std::string_view(name) != kernel::PrepareUpdate::name) body = [] {};
  const bool skips_gate = options.has(Fault::gate_skipped) ||
                          (options.has(Fault::gate_skipped_on_gpu_1) && this_thread().gpu == 1);
  if (skips_gate && std::string_view(name) == kernel::Gate::name) body = [] {};
  if (const std::optional<HangingKernel>& hang = options.hanging_kernel;
      hang && hang->gpu == this_thread().gpu && hang->name == name && hang->launch == work[name])
    body = hang_forever;
  current_gpu().push_work(stream, name, std::move(body));
}

Gpu& Machine::gpu(int index) {
  std::unique_ptr<Gpu>& gpu = gpus_.at(index);
  if (!gpu) gpu = std::make_unique<Gpu>(index);
  return *gpu;
}

void Machine::reset(Lock& lock, const Options& new_options) {
  TROUPE_ASSERT(new_options.gpus <= most_gpus);
  for (const std::unique_ptr<Gpu>& gpu : gpus_)
    if (gpu) gpu->reset(lock);
  options = new_options;
  counts = {};
  failure_text_ = nullptr;
  this_thread() = {};
}

void Machine::fail(Gpu& gpu, const std::string& reason) {
  if (failure_text_ == nullptr) failure_text_ = failure_texts_.emplace_back(reason).c_str();
  gpu.fail();
}

void Machine::violate(Gpu& gpu, const std::string& text) {
  violations.push_back(fmt::format("CUDA stand-in: on GPU {}, {}", gpu.index(), text));
  fmt::print(stderr, "{}\n", violations.back());
  fail(gpu, violations.back());
}

CUstream_st& Machine::stream_for_work(cudaStream_t stream) {
  if (stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread)
    throw Misuse{"the default stream is used"};
  for (const std::unique_ptr<Gpu>& gpu : gpus_) {
    if (!gpu || !gpu->owns(stream)) continue;
    if (!this_thread().gpu_chosen) throw Misuse{"this thread has not called cudaSetDevice"};
    if (gpu->index() != this_thread().gpu)
      throw Misuse{fmt::format("the stream belongs to GPU {}, which is not the current one", gpu->index())};
    if (stream->awaits_collective)
      throw Misuse{"the stream is used while an NCCL call on it is still ncclInProgress"};
    return *stream;
  }
  throw Misuse{"the stream does not exist"};
}

void Machine::require_device_memory(const void* data, size_t bytes, size_t alignment, std::string_view what) {
  const Allocation* allocation = allocations.find(data);
  if (allocation == nullptr || allocation->pinned) throw Misuse{fmt::format("{} is not device memory", what)};
  if (allocation->gpu != this_thread().gpu)
    throw Misuse{fmt::format("{} is memory of GPU {}", what, allocation->gpu)};
  if (!allocation->holds(data, bytes))
    throw Misuse{fmt::format("{}, of {} bytes, runs past the end of its allocation", what, bytes)};
  if (reinterpret_cast<uintptr_t>(data) % alignment != 0)
    throw Misuse{fmt::format("{} is not aligned to {} bytes", what, alignment)};
}

void reset(const Options& options) {
  Machine::Lock lock = Machine::instance().lock();
  Machine::instance().reset(lock, options);
}

Options options() {
  const Machine::Lock lock = Machine::instance().lock();
  return Machine::instance().options;
}

void hang_forever() {
  for (;;) ::pause();
}

Counts counts() {
  const Machine::Lock lock = Machine::instance().lock();
  return Machine::instance().counts;
}

std::vector<std::string> take_violations() {
  const Machine::Lock lock = Machine::instance().lock();
  return std::exchange(Machine::instance().violations, {});
}

bool is_device_memory(const void* data, size_t bytes) {
  const Machine::Lock lock = Machine::instance().lock();
  const Allocation* found = Machine::instance().allocations.find(data);
  return found != nullptr && !found->pinned && found->gpu == this_thread().gpu && found->holds(data, bytes);
}

bool is_pinned_memory(const void* data, size_t bytes) {
  const Machine::Lock lock = Machine::instance().lock();
  const Allocation* found = Machine::instance().allocations.find(data);
  return found != nullptr && found->pinned && found->holds(data, bytes);
}

void fail_context(const std::string& reason) {
  Machine& machine = Machine::instance();
  const Machine::Lock lock = machine.lock();
  machine.fail(machine.current_gpu(), reason);
}

}  // namespace troupe::standin
