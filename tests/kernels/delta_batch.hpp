// Batches for the delta rule's cases.
#pragma once

#include <numeric>

#include "kernels/delta_chunks.hpp"
#include "tests/kernels/checks.hpp"

namespace troupe::test {

// On tensor cores, a result's terms are products of up to six factors that were rounded to the half type.
constexpr Tolerance delta_tolerance{.inner_roundings = 6};

inline View offsets_of_lengths(Workbench& bench, const std::vector<int64_t>& lengths) {
  Values offsets{0};
  for (const int64_t length : lengths) offsets.push_back(offsets.back() + static_cast<double>(length));
  return bench.indices(offsets);
}

struct DeltaBatch {
  std::vector<int64_t> lengths;
  kernel::DeltaHeads heads{1, 1, 8, 12};
  double log_rate = -3;  // By default, a state outlasts a few chunks.

  int64_t tokens() const { return std::accumulate(lengths.begin(), lengths.end(), int64_t{0}); }

  // Of DeltaInputs' matrices, in order.
  std::vector<Shape> shapes() const {
    const Shape keys{tokens(), heads.key_heads * heads.key_size};
    const Shape gates{tokens(), heads.value_heads};
    const Shape weights{1, heads.value_heads};
    return {keys, keys, {tokens(), heads.value_heads * heads.value_size}, gates, gates, weights, weights};
  }

  Views random_inputs(Workbench& bench) const {
    Views views;
    for (const Shape shape : shapes()) {
      Values values = bench.draw(shape.rows * shape.cols, views.size() == 3 || views.size() == 4 ? 3 : 1);
      // A query or a key near zero would have a huge gradient.
      for (double& value : values)
        value += views.size() < 2 ? (value < 0 ? -0.5 : 0.5) : views.size() == 5 ? log_rate : 0;
      views.push_back(bench.matrix(shape.rows, shape.cols, values));
    }
    return views;
  }

  kernel::DeltaInputs inputs(Workbench& bench, const Views& views) const {
    return {heads,    offsets_of_lengths(bench, lengths),
            views[0], views[1],
            views[2], views[3],
            views[4], views[5],
            views[6]};
  }

  View workspace(Workbench& bench, bool backward) const {
    return bench.scratch(1, kernel::delta_workspace_size(heads, tokens(), bench.dtype(), backward));
  }

  View forward(Workbench& bench, const Views& views) const {
    const View output = bench.output(views[2].rows, views[2].cols);
    bench.launch(kernel::DeltaRule{inputs(bench, views), output, workspace(bench, false)});
    return output;
  }

  // The weights' gradients start as `start`. They end in the workbench's type, whose roundings they share.
  Views backward(Workbench& bench, const Views& views, View incoming, double start = 0,
                 bool frozen = false) const {
    Views gradients;
    for (const View& view : views) gradients.push_back(bench.output(view.rows, view.cols));
    Views sums(2);
    for (size_t i = 0; i < 2 && !frozen; ++i) {
      sums[i] = bench.scratch(1, heads.value_heads);
      bench.launch(kernel::Copy{bench.filled(1, heads.value_heads, start), sums[i]});
    }
    bench.launch(kernel::DeltaRuleBackward{inputs(bench, views), incoming, gradients[0], gradients[1],
                                           gradients[2], gradients[3], gradients[4], sums[0], sums[1],
                                           workspace(bench, true)});
    for (size_t i = 0; i < 2 && !frozen; ++i) bench.launch(kernel::Copy{sums[i], gradients[5 + i]});
    return gradients;
  }

  Case both_passes(bool frozen = false) const {
    return [batch = *this, frozen](Workbench& bench) {
      const Views views = batch.random_inputs(bench);
      const View output = batch.forward(bench, views);
      batch.backward(bench, views, bench.random(output.rows, output.cols), 0.5, frozen);
    };
  }
};

}  // namespace troupe::test
