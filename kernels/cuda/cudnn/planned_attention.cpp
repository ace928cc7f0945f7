#include "kernels/cuda/cudnn/planned_attention.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "core/error.hpp"
#include "kernels/cuda/cudnn/staging.hpp"

namespace troupe::cuda::cudnn {
namespace {

// Where the parts of one plan's scratch memory start, in bytes.
struct ScratchMap {
  int64_t lengths = 0;
  PerOperand<int64_t> offsets{};
  PerOperand<std::optional<int64_t>> copies;  // Only for the operands that cuDNN does not see in place.
  int64_t workspace = 0;
  int64_t bytes = 0;
};

ScratchMap map_scratch(const Layout& layout, const GraphShape& shape, int64_t workspace_bytes) {
  ScratchMap map;
  const auto take = [&map](int64_t count, int64_t size) {
    return std::exchange(map.bytes, map.bytes + round_up(count * size, buffer_alignment));
  };
  const Extent& capacity = shape.capacity;
  map.lengths = take(capacity.documents, sizeof(int32_t));
  for (int index = 0; index < layout.operands(); ++index) {
    map.offsets[index] = take(capacity.documents + 1, sizeof(int64_t));
    const int64_t row_bytes = layout.cols_of(index) * size_of(layout.dtype_of(index));
    if (index == operand::log_sum && shape.padded_log_sum) {
      map.copies[index] = take(capacity.padded_tokens(), row_bytes);
    } else if (shape.layout.strides[index] != layout.strides[index]) {
      map.copies[index] = take(capacity.tokens, row_bytes);
    }
  }
  map.workspace = take(workspace_bytes, 1);
  return map;
}

// The calls of one layout up to one capacity. Without a plan it records that they were declined, so that
// launching them tries nothing again.
struct Bucket {
  GraphShape shape;
  std::unique_ptr<Plan> plan;
  ScratchMap scratch;
  bool tried = false;  // If not, the call that prepared it met an objection.
};

// Of the buckets that hold the extent, the cheapest with a plan, else one without, else null.
const Bucket* best_of(const std::vector<Bucket>& buckets, const Extent& extent) {
  const auto cost = [](const Bucket& bucket) {
    return std::tuple(!bucket.plan, bucket.shape.capacity.padded_tokens(), bucket.shape.capacity.tokens);
  };
  const Bucket* best = nullptr;
  for (const Bucket& bucket : buckets) {
    if (bucket.shape.capacity.holds(extent) && (!best || cost(bucket) < cost(*best))) best = &bucket;
  }
  return best;
}

const char* name_of(const Layout& layout) {
  return layout.backward ? kernel::AttentionBackward::name : kernel::Attention::name;
}

class PlannedAttention final : public FusedAttention {
 public:
  PlannedAttention(Device& device, int architecture, cudaStream_t stream, OpenPlanner open_planner,
                   std::function<void(const std::string&)> note)
      : device_(device),
        architecture_(architecture),
        stream_(stream),
        open_planner_(std::move(open_planner)),
        note_(std::move(note)) {}

  void prepare(const kernel::Attention& call) override { prepare(call_of(call)); }
  void prepare(const kernel::AttentionBackward& call) override { prepare(call_of(call)); }
  bool launch(const kernel::Attention& call) override { return launch(call_of(call)); }
  bool launch(const kernel::AttentionBackward& call) override { return launch(call_of(call)); }

 private:
  void prepare(const Call& call) {
    const Layout layout = call.layout();
    std::vector<Bucket>& buckets = buckets_[layout];
    const bool declined = declines(call);
    for (const Extent& capacity : capacities_up_to(call.extent())) {
      const auto same = [&](const Bucket& bucket) {
        return bucket.shape.capacity == capacity && (declined || bucket.tried);
      };
      if (std::any_of(buckets.begin(), buckets.end(), same)) continue;
      // A smaller call may escape the objection, and must still cause no planning. Calls with a window or
      // dropout share their layout with others, which must still get their plans.
      buckets.push_back(declined ? Bucket{{layout, capacity}} : make_bucket(layout, capacity));
    }
  }

  bool launch(const Call& call) {
    if (declines(call)) return false;
    const Layout layout = call.layout();
    std::vector<Bucket>& buckets = buckets_[layout];
    const Bucket* bucket = best_of(buckets, call.extent());
    if (!bucket) bucket = &buckets.emplace_back(make_bucket(layout, capacity_around(call.extent())));
    if (!bucket->plan) return false;
    run(*bucket, call);
    return true;
  }

  // Covers all that needs no plan to decide.
  bool declines(const Call& call) {
    if (const std::optional<std::string> reason = objection(call, architecture_)) {
      note_once("attention takes the general path for " + *reason);
      return true;
    }
    if (open_planner_) {
      try {
        planner_ = std::exchange(open_planner_, nullptr)();
      } catch (const Refusal& refusal) {
        note_once(fmt::format("attention takes the general path, as {}", refusal.what()));
      }
    }
    return !planner_;
  }

  Bucket make_bucket(const Layout& layout, const Extent& capacity) {
    // The larger capacities come first. What became of them guides this one.
    bool unordered = false;
    bool explained = false;
    for (const Bucket& earlier : buckets_[layout]) {
      unordered |= earlier.plan && !earlier.shape.deterministic;
      explained |= earlier.tried && !earlier.plan && earlier.shape.capacity.holds(capacity);
    }

    std::string reason;
    for (const GraphShape& shape : graph_shapes(layout, capacity, architecture_)) {
      // A fixed order costs time and memory, and repeats a run only if every batch has it.
      if (shape.deterministic && unordered) continue;
      if (std::optional<std::string> excess = objection(shape)) {
        reason = std::move(*excess);
        break;
      }
      try {
        Bucket bucket{.shape = shape, .plan = planner_->plan(shape), .tried = true};
        bucket.scratch = map_scratch(layout, shape, bucket.plan->workspace_bytes());
        warm_up(layout, bucket);
        const char* order =
            shape.deterministic ? ", summing in a fixed order" : ", summing in no fixed order";
        note_once(fmt::format("{} uses cuDNN{}", name_of(layout), layout.backward ? order : ""));
        return bucket;
      } catch (const Refusal& refusal) {
        reason = fmt::format("batches of {} documents whose longest has {} tokens, as {}", capacity.documents,
                             capacity.longest, refusal.what());
      }
    }
    if (!explained) note_once(fmt::format("{} takes the general path for {}", name_of(layout), reason));
    return {.shape = {layout, capacity}, .tried = true};
  }

  // Provides the scratch memory and runs the plan on one short document of zeros, since a kernel's first
  // launch can stall the device. Throws Refusal if that shows a lack of memory or a plan that does not run.
  void warm_up(const Layout& layout, const Bucket& bucket) {
    std::vector<Buffer> buffers;
    const auto zeros = [&](DType dtype, int64_t rows, int64_t cols, int64_t stride) {
      buffers.push_back(device_.allocate(Memory::device, dtype, rows * stride, "warming up attention"));
      return View{buffers.back().view().data, dtype, rows, cols, stride};
    };
    std::optional<std::string> failure;
    try {
      if (bucket.scratch.bytes > scratch_.view().bytes()) {
        planner_->synchronize();
        scratch_ = device_.allocate(Memory::device, DType::u8, bucket.scratch.bytes, "cuDNN's attention");
      }
      Call call{.pattern = {.offsets = zeros(DType::i32, 2, 1, 1)}, .backward = layout.backward};
      for (int index = 0; index < layout.operands(); ++index) {
        call.views[index] =
            zeros(layout.dtype_of(index), token_granule, layout.cols_of(index), layout.strides[index]);
      }
      run(bucket, call);
    } catch (const RunError& error) {
      failure = error.what();
    }
    // A fault on the device is past declining, and ends the job from here.
    planner_->synchronize();
    if (failure) throw Refusal(fmt::format("its trial run failed ({})", *failure));
  }

  Bindings bind(const Bucket& bucket, const Call& call) const {
    auto* const scratch = scratch_.view().as<std::byte>();
    const ScratchMap& map = bucket.scratch;
    Bindings bindings{.lengths = reinterpret_cast<int32_t*>(scratch + map.lengths),
                      .workspace = scratch + map.workspace};
    for (int index = 0; index < bucket.shape.layout.operands(); ++index) {
      bindings.operands[index] = map.copies[index] ? scratch + *map.copies[index] : call.views[index].data;
      bindings.offsets[index] = reinterpret_cast<int64_t*>(scratch + map.offsets[index]);
    }
    return bindings;
  }

  void run(const Bucket& bucket, const Call& call) {
    const GraphShape& shape = bucket.shape;
    const Bindings bindings = bind(bucket, call);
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

  void note_once(const std::string& text) {
    if (noted_.insert(text).second) note_(text);
  }

  Device& device_;
  int architecture_;
  cudaStream_t stream_;
  OpenPlanner open_planner_;
  std::function<void(const std::string&)> note_;
  std::set<std::string> noted_;
  Buffer scratch_;
  std::unique_ptr<Planner> planner_;
  std::map<Layout, std::vector<Bucket>> buckets_;  // After the planner, so that the plans go first.
};

}  // namespace

std::unique_ptr<FusedAttention> make_planned_attention(Device& device, int architecture, cudaStream_t stream,
                                                       OpenPlanner open_planner,
                                                       std::function<void(const std::string&)> note) {
  return std::make_unique<PlannedAttention>(device, architecture, stream, std::move(open_planner),
                                            std::move(note));
}

}  // namespace troupe::cuda::cudnn
