#include "kernels/cuda/attention_runner.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/checks/attention_check.hpp"
#include "kernels/cuda/flash/flash_attention.hpp"
#include "kernels/operands.hpp"

namespace troupe::cuda {
namespace {

// All that tells the trials of two calls apart.
std::string subject_of(const cudnn::Call& call) {
  const kernel::AttentionPattern& pattern = call.pattern;
  const auto type_of = [](const View& view) -> std::string_view {
    return view.present() ? name_of(view.dtype) : "none";
  };
  const cudnn::Extent extent = call.extent();
  return fmt::format(
      "{}, groups of {} from {}, dropout {}, cap {}, sinks {}, their gradient {}, {} tokens, "
      "{} documents, longest {}",
      call.layout().text(), pattern.group_size, pattern.group_offset, pattern.noise.rate, pattern.cap,
      type_of(call.sinks), type_of(call.sink_gradient), extent.tokens, extent.documents, extent.longest);
}

}  // namespace

AttentionRunner::AttentionRunner(StreamContext& context, cudaStream_t stream)
    : context_(context), stream_(stream) {
  const int capability = context.traits.capability;
  if (!context.options.choices.wants_cudnn(capability)) return;
  cudnn_.emplace(context.device, capability, stream, context.options,
                 [=, gpu = context.gpu] { return cudnn::make_planner(gpu, capability, stream); });
}

void AttentionRunner::run(const Queue& queue, const kernel::Attention& call) {
  queue.preparing ? prepare(queue, call) : launch(queue, call);
}

void AttentionRunner::run(const Queue& queue, const kernel::AttentionBackward& call) {
  queue.preparing ? prepare(queue, call) : launch(queue, call);
}

template <class Call>
void AttentionRunner::launch(const Queue& queue, const Call& call) {
  if (cudnn_ && cudnn_->launch(cudnn::call_of(call))) return;
  const kernel::Attention forward = forward_of(call);
  const bool on_tensor_cores = flash_takes(forward);
  if (forward.query.dtype != DType::f32 && !(on_tensor_cores && kernel::has_aligned_rows(call)))
    ++context_.slow_calls;
  on_tensor_cores ? run_flash(queue, call) : cuda::run(queue, call);
}

// Every path is prepared, since a later trial may rule out the one that takes this call.
template <class Call>
void AttentionRunner::prepare(const Queue& queue, const Call& call) {
  const std::string subject =
      subject_of(cudnn::call_of(call)) + (queue.batch_invariant ? ", by document" : "");
  if (!prepared_.insert(subject).second) return;
  cuda::run(queue, call);
  if (flash_takes(forward_of(call))) prepare_flash(queue, call, subject);
  if (!prepare_cudnn(call)) explain_own_path(forward_of(call), kernel::has_aligned_rows(call));
}

template <class Call>
void AttentionRunner::prepare_flash(const Queue& queue, const Call& call, const std::string& subject) {
  run_flash(queue, call);
  const cudnn::Extent extent = cudnn::call_of(call).extent();
  flash_defect_ =
      context_.options.trials->find_defect({"troupe's own attention", subject}, [&](bool compare) {
        const AttentionCheck check{
            context_.device, stream_, {extent.tokens, INT32_MAX, 0, extent.longest}, compare};
        return check.run(call, [&](const Call& sample) {
          run_flash({stream_, queue.name, false, queue.batch_invariant}, sample);
        });
      });
  if (!flash_defect_) return;
  context_.options.warn(
      fmt::format("troupe's own attention on tensor cores failed its self-check: {}. What cuDNN does not "
                  "take runs without them, "
                  "and steps may then take twice as long",
                  *flash_defect_));
}

template <class Call>
bool AttentionRunner::prepare_cudnn(const Call& call) {
  const GpuChoices& choices = context_.options.choices;
  const bool insists = choices.attention == AttentionPath::cudnn;
  if (!cudnn_ || (forward_of(call).query.dtype == DType::f32 && !insists)) return false;
  const cudnn::Call largest = cudnn::call_of(call);
  const auto check = [&](const cudnn::Extent& limits, bool compare, const cudnn::PlannedAttention::Run& run) {
    return AttentionCheck{
        context_.device, stream_, {limits.tokens, limits.documents, 0, limits.longest}, compare}
        .run(call, [&](const Call& sample) { run(cudnn::call_of(sample)); });
  };
  const std::optional<std::string> reason =
      cudnn_->prepare(largest, choices.cudnn_memory_limit(forward_of(call)), check);
  if (reason && insists)
    throw InputError("gpu_attention is cudnn, but cuDNN cannot run the job's {}: {}; use gpu_attention auto",
                     Call::name, *reason);
  context_.options.note(reason ? fmt::format("{} does not use cuDNN: {}", Call::name, *reason)
                               : fmt::format("{} uses cuDNN", Call::name));
  return !reason;
}

void AttentionRunner::run_flash(const Queue& queue, const kernel::Attention& call) {
  flash::run(queue, context_.traits, call);
}

void AttentionRunner::run_flash(const Queue& queue, const kernel::AttentionBackward& call) {
  flash::run(queue, context_.traits, context_.scratch, call);
}

bool AttentionRunner::flash_takes(const kernel::Attention& call) const {
  return !flash_defect_ && flash::takes(call, context_.traits);
}

// The job's own set-up warns of a type for which the GPU has no tensor cores.
void AttentionRunner::explain_own_path(const kernel::Attention& call, bool aligned) const {
  const GpuKernelOptions& options = context_.options;
  const int64_t head_size = call.pattern.head_size;
  const int64_t largest = flash::largest_head_size(context_.traits);
  if (flash_takes(call)) {
    options.note("attention uses troupe's own kernels on tensor cores");
    if (!aligned)
      options.warn(fmt::format(
          "heads of {} elements are no multiple of 16 bytes, so attention may take several times as long",
          head_size));
  } else if (call.query.dtype != DType::f32 && head_size > largest) {
    options.warn(
        fmt::format("attention runs without tensor cores, because its heads have {} elements and those "
                    "kernels take up to {} on this GPU. "
                    "Steps may take twice as long",
                    head_size, largest));
  } else {
    options.note(fmt::format("attention uses troupe's general kernels for {}, without tensor cores",
                             name_of(call.query.dtype)));
  }
}

}  // namespace troupe::cuda
