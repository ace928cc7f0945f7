#include "kernels/cuda/cudnn/graph_shape.hpp"

#include <algorithm>
#include <limits>

namespace troupe::cuda::cudnn {
namespace {

int64_t whole_granules(int64_t tokens) { return round_up(tokens, token_granule); }

// SM8x and SM12x share a backward kernel that reads only a padded log_sum, keeps its sums padded too, and has
// no deterministic form for packed rows.
bool pads_documents(int architecture) { return architecture / 10 == 8 || architecture / 10 == 12; }

bool must_be_dense(const Layout& layout, int index, int architecture) {
  if (!layout.backward) return false;
  // That kernel is known to ignore some strides, and SM12x refuses those of a merged projection.
  if (pads_documents(architecture)) return true;
  switch (index) {
    // These two are known to work only with equal strides.
    case operand::output:
    case operand::output_gradient:
      return layout.strides[operand::output] != layout.strides[operand::output_gradient];
    // Before a group is summed, each of its heads gets a whole stride of these in the workspace. For a merged
    // projection that would be several times the memory, and far more than the copy costs.
    case operand::key_gradient:
    case operand::value_gradient: return layout.heads != layout.key_value_heads;
    default: return false;
  }
}

}  // namespace

std::vector<Extent> capacities_up_to(const Extent& largest) {
  // The count of documents varies less from batch to batch than the longest one's length does.
  std::vector<int64_t> counts{largest.documents};
  if (largest.documents >= 16) counts.push_back(ceil_div(largest.documents, 2));
  std::vector<int64_t> lengths{whole_granules(largest.longest)};
  if (lengths.front() >= 1024) lengths.push_back(whole_granules(lengths.front() / 4));

  std::vector<Extent> capacities;
  for (const int64_t longest : lengths) {
    for (const int64_t documents : counts)
      capacities.push_back({whole_granules(largest.tokens), documents, longest});
  }
  return capacities;
}

std::vector<GraphShape> graph_shapes(const Layout& layout, const Extent& capacity, int architecture,
                                     bool deterministic, int64_t workspace_limit) {
  GraphShape shape{layout, capacity, pads_documents(architecture), deterministic && layout.backward,
                   workspace_limit};
  if (layout.window >= capacity.longest) shape.layout.window = 0;
  GraphShape dense = shape;
  for (int index = 0; index < layout.operands(); ++index) {
    dense.layout.strides[index] = layout.cols_of(index);
    if (must_be_dense(layout, index, architecture)) shape.layout.strides[index] = layout.cols_of(index);
  }
  if (dense.layout == shape.layout) return {shape};
  return {shape, dense};
}

std::optional<std::string> objection(const GraphShape& shape) {
  if (shape.deterministic && shape.padded_log_sum) return "on this GPU it cannot sum in a fixed order";
  // Documents are one dimension of cuDNN's grids.
  if (shape.capacity.documents > std::numeric_limits<uint16_t>::max())
    return "a batch may have more than 65535 documents";

  // The tables hold 64-bit offsets, but nothing promises that cuDNN's arithmetic within a document does.
  const PerOperand<int64_t>& strides = shape.layout.strides;
  int64_t elements = shape.capacity.tokens * *std::max_element(strides.begin(), strides.end());
  if (shape.padded_log_sum) {
    const int widest = shape.layout.backward ? operand::query : operand::log_sum;
    elements = std::max(elements, shape.capacity.padded_tokens() * shape.layout.cols_of(widest));
  }
  if (elements > std::numeric_limits<int32_t>::max()) return "a batch's offsets could exceed 32 bits";
  return std::nullopt;
}

}  // namespace troupe::cuda::cudnn
