#include "kernels/cuda/cudnn/planned_attention.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/cuda/cuda_calls.hpp"
#include "core/error.hpp"
#include "kernels/cuda/cudnn/staging.hpp"

namespace troupe::cuda::cudnn {
namespace {

Bindings bind(const View& memory, const ScratchMap& map, const Call& call, int operands) {
  auto* const scratch = memory.as<std::byte>();
  Bindings bindings{.lengths = reinterpret_cast<int32_t*>(scratch + map.lengths),
                    .workspace = scratch + map.workspace};
  for (int index = 0; index < operands; ++index) {
    bindings.operands[index] = map.copies[index] ? scratch + *map.copies[index] : call.views[index].data;
    bindings.offsets[index] = reinterpret_cast<int64_t*>(scratch + map.offsets[index]);
  }
  return bindings;
}

Trial trial_of(const GraphShape& shape) {
  const Extent& capacity = shape.capacity;
  return {"cuDNN's attention",
          fmt::format("{}, {} tokens, {} documents, longest {}, fixed order {}", shape.layout.text(),
                      capacity.tokens, capacity.documents, capacity.longest, shape.deterministic)};
}

}  // namespace

PlannedAttention::PlannedAttention(Device& device, int architecture, cudaStream_t stream,
                                   const GpuKernelOptions& options, OpenPlanner open_planner)
    : device_(device),
      architecture_(architecture),
      stream_(stream),
      options_(options),
      open_planner_(std::move(open_planner)) {}

// The first capacity holds every call. The others only make smaller batches cheaper.
std::optional<std::string> PlannedAttention::prepare(const Call& largest, int64_t memory_limit,
                                                     const Check& check) {
  if (std::optional<std::string> reason = objection(largest, architecture_)) return reason;
  const std::vector<Extent> capacities = capacities_up_to(largest.extent());
  std::optional<std::string> reason;
  for (const Extent& capacity : capacities) {
    const auto has_it = [&](const Bucket& bucket) { return bucket.shape.capacity == capacity; };
    if (ruled_out_ || std::ranges::any_of(buckets_[largest.layout()], has_it)) continue;
    try {
      add_bucket(largest, capacity, memory_limit, check);
    } catch (const Refusal& refusal) {
      if (capacity != capacities.front()) continue;
      reason = fmt::format("for {} documents whose longest has {} tokens, {}", capacity.documents,
                           capacity.longest, refusal.what());
    }
  }
  return ruled_out_ ? ruled_out_ : reason;
}

bool PlannedAttention::launch(const Call& call) {
  const auto found = buckets_.find(call.layout());
  if (ruled_out_ || found == buckets_.end() || objection(call, architecture_)) return false;
  const auto cost = [](const Bucket& bucket) {
    return std::pair(bucket.shape.capacity.padded_tokens(), bucket.shape.capacity.tokens);
  };
  const Bucket* best = nullptr;
  for (const Bucket& bucket : found->second) {
    if (bucket.shape.capacity.holds(call.extent()) && (best == nullptr || cost(bucket) < cost(*best)))
      best = &bucket;
  }
  if (best != nullptr) run(*best, call);
  return best != nullptr;
}

// A library that gives wrong numbers for one graph, even on dense operands, is trusted with none.
void PlannedAttention::add_bucket(const Call& largest, const Extent& capacity, int64_t memory_limit,
                                  const Check& check) {
  const Layout layout = largest.layout();
  const Extent extent = largest.extent();
  const Extent limits{extent.tokens, capacity.documents, std::min(extent.longest, capacity.longest)};
  std::vector<GraphShape> shapes =
      graph_shapes(layout, capacity, architecture_, options_.choices.deterministic, memory_limit);
  if (needs_dense_) shapes = {shapes.back()};
  Defect first_defect;
  for (const GraphShape& shape : shapes) {
    if (const std::optional<std::string> reason = objection(shape)) throw Refusal(*reason);
    std::optional<Bucket> bucket;
    const Defect defect = options_.trials->find_defect(trial_of(shape), [&](bool compare) {
      bucket = make_bucket(layout, shape);
      return check(limits, compare, [&](const Call& call) {
        cuda::check(cudaMemsetAsync(scratch_.view().data, 0xff, bucket->scratch.bytes, stream_),
                    "the self-check");
        run(*bucket, call);
      });
    });
    if (defect) {
      first_defect = first_defect ? first_defect : defect;
      continue;
    }
    buckets_[layout].push_back(std::move(*bucket));
    if (!first_defect) return;
    needs_dense_ = true;
    return options_.warn(
        fmt::format("cuDNN's attention failed its self-check: {}. It passes on dense copies of its operands, "
                    "for which steps may take a few percent longer",
                    *first_defect));
  }
  ruled_out_ = fmt::format("it failed its self-check ({})", *first_defect);
  scratch_ = {};
  if (options_.choices.attention != AttentionPath::cudnn)
    options_.warn(fmt::format(
        "cuDNN's attention failed its self-check: {}. Steps may take a tenth longer with troupe's own",
        *first_defect));
}

PlannedAttention::Bucket PlannedAttention::make_bucket(const Layout& layout, const GraphShape& shape) {
  std::unique_ptr<Plan> plan = planner().plan(shape);
  const ScratchMap map(layout, shape, plan->workspace_bytes());
  if (map.bytes > shape.workspace_limit)
    throw Refusal(fmt::format("cuDNN would need over {} MiB of workspace", shape.workspace_limit >> 20));
  if (map.bytes > scratch_.view().bytes()) {
    cuda::check(cudaStreamSynchronize(stream_), "planning attention");
    scratch_ = {};
    scratch_ = device_.allocate(Memory::device, DType::u8, map.bytes, "cuDNN's attention");
  }
  return {shape, std::move(plan), map};
}

Planner& PlannedAttention::planner() {
  try {
    if (!planner_) planner_ = open_planner_();
  } catch (const Refusal& refusal) {
    ruled_out_ = refusal.what();
    throw;
  }
  return *planner_;
}

void PlannedAttention::run(const Bucket& bucket, const Call& call) {
  const GraphShape& shape = bucket.shape;
  const Bindings bindings = bind(scratch_.view(), bucket.scratch, call, shape.layout.operands());
  const auto transfer = [&](bool results) {
    for (int index = 0; index < shape.layout.operands(); ++index) {
      if (!bucket.scratch.copies[index] || shape.layout.writes(index) != results) continue;
      const View& view = call.views[index];
      if (index == operand::log_sum) {
        (results ? unpad_log_sum : pad_log_sum)(stream_, view, shape, bindings);
      } else {
        const View copy = View::matrix(bindings.operands[index], view.dtype, view.rows, view.cols);
        copy_rows(stream_, results ? copy : view, results ? view : copy);
      }
    }
  };
  write_tables(stream_, call.pattern.offsets, call.views[operand::query].rows, shape, bindings);
  transfer(false);
  bucket.plan->run(bindings);
  transfer(true);
}

}  // namespace troupe::cuda::cudnn
