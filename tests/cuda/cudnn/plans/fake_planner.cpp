#include "tests/cuda/cudnn/plans/fake_planner.hpp"

#include <cstring>
#include <utility>

#include "tests/standin/libraries/standin.hpp"

namespace troupe::test {
namespace {

using namespace cuda::cudnn;

bool usable(const void* data, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(data) % 16 == 0 && standin::is_device_memory(data, bytes);
}

// Returns the count of faults.
int64_t visit_operand(const GraphShape& shape, const Bindings& bindings, int index) {
  const Layout& layout = shape.layout;
  const Extent& capacity = shape.capacity;
  const bool padded = index == operand::log_sum && shape.padded_log_sum;
  const int64_t size = size_of(layout.dtype_of(index));
  const int64_t stride = layout.strides[index];
  const int64_t* offsets = bindings.offsets[index];
  if (!usable(bindings.operands[index], size) || !usable(offsets, (capacity.documents + 1) * 8)) return 1;

  int64_t faults = 0;
  int64_t token = 0;
  for (int64_t document = 0; document < capacity.documents; ++document) {
    const int64_t length = bindings.lengths[document];
    faults += offsets[document + 1] - offsets[document] != length * stride;
    for (int64_t position = 0; position < (padded ? capacity.longest : length); ++position) {
      for (int64_t col = 0; col < layout.cols_of(index); ++col) {
        const int64_t element = padded ? (document * layout.heads + col) * capacity.longest + position
                                       : offsets[document] + position * stride + col;
        std::byte* address = static_cast<std::byte*>(bindings.operands[index]) + element * size;
        const uint32_t expected = position < length ? mark(index, token + position, col) : 0;
        if (layout.writes(index)) std::memcpy(address, &expected, size);
        faults += std::memcmp(address, &expected, size) != 0;
      }
    }
    token += length;
  }
  return faults;
}

PlanRun visit(const GraphShape& shape, const Bindings& bindings, int64_t workspace_bytes) {
  PlanRun run{shape};
  if (!usable(bindings.workspace, workspace_bytes) || !usable(bindings.lengths, shape.capacity.documents * 4))
    return {shape, {}, 1};
  // Spoils whatever overlaps the workspace.
  std::memset(bindings.workspace, 0xFF, workspace_bytes);
  run.lengths.assign(bindings.lengths, bindings.lengths + shape.capacity.documents);
  for (int index = 0; index < shape.layout.operands(); ++index)
    run.faults += visit_operand(shape, bindings, index);
  return run;
}

class FakePlan final : public Plan {
 public:
  FakePlan(const GraphShape& shape, cudaStream_t stream, PlannerLog& log)
      : shape_(shape), stream_(stream), log_(log), workspace_bytes_(log.workspace_bytes) {}

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void run(const Bindings& bindings) override {
    standin::enqueue(stream_, "fake attention",
                     [this, bindings] { log_.runs.push_back(visit(shape_, bindings, workspace_bytes_)); });
  }

 private:
  GraphShape shape_;
  cudaStream_t stream_;
  PlannerLog& log_;
  int64_t workspace_bytes_;
};

class FakePlanner final : public Planner {
 public:
  FakePlanner(cudaStream_t stream, PlannerLog& log) : stream_(stream), log_(log) {}

  std::unique_ptr<Plan> plan(const GraphShape& shape) override {
    ++log_.requests;
    if (log_.refuses(shape)) throw Refusal("the fake planner refuses");
    return std::make_unique<FakePlan>(shape, stream_, log_);
  }

 private:
  cudaStream_t stream_;
  PlannerLog& log_;
};

}  // namespace

std::unique_ptr<Planner> make_fake_planner(cudaStream_t stream, PlannerLog& log) {
  return std::make_unique<FakePlanner>(stream, log);
}

}  // namespace troupe::test
