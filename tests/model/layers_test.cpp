// The derivatives of the arithmetic, the norms and the MLPs, under tensor parallelism and gradient
// checkpointing.
#include <gtest/gtest.h>

#include "model/layers/arithmetic.hpp"
#include "model/layers/attention.hpp"
#include "model/layers/head.hpp"
#include "model/layers/mlp.hpp"
#include "model/layers/norm.hpp"
#include "tests/model/gradient_check.hpp"

namespace troupe::test {
namespace {

using gradient_check::expect_right_gradients;

constexpr int64_t stream_width = 8;
constexpr float layer_epsilon = 0.25F;  // Smooth enough for central differences.

// Two of the block, between an embedding and a head.
Model two_blocks(NormKind kind,
                 const std::function<void(Graph&, Residual&, const std::string& name)>& block) {
  return [=](Graph& graph) {
    graph.begin_unit();
    const TokenTable table = token_table(graph, "embedding", 11, stream_width);
    Residual x(times(graph, embed(graph, table, std::nullopt), 1.5), {kind, layer_epsilon});
    for (const char* name : {"0.", "1."}) {
      graph.begin_unit();
      block(graph, x, name);
    }
    const TokenTable head = begin_head(graph, table, "head", false);
    add_log_loss(graph, TokenHead{x.norm(graph, "norm"), head});
  };
}

TEST(Layers, DifferentiateArithmeticOnColumnRangesAndSharedValues) {
  const auto block = [](Graph& graph, Residual& x, const std::string& name) {
    const Value input = x.stream(graph);
    const Value wide = token_linear(graph, input, name + "wide", stream_width + 1);
    const Value features = wide.columns({0, stream_width});
    const Value opening =
        activate(graph, wide.columns({stream_width, stream_width + 1}), kernel::Function::sigmoid);
    const Weight scales =
        replicated_vector(graph, name + "scales", stream_width + 2, Parameter::Role::vector);
    const Weight fixed = replicated_vector(graph, name + "fixed", 1, Parameter::Role::constant);
    const Value by_column = times(graph, features, scales, {2, stream_width + 2}, 0.5);
    const Value by_one =
        times(graph, gated(graph, kernel::Function::gelu_tanh, features, features), scales, {1, 2}, 0.25);
    x.add(plus(graph, times_rows(graph, by_column, opening), by_one));
    x.add(times(graph, plus(graph, input, input), fixed, {0, 1}, 0.25));
  };
  expect_right_gradients(two_blocks(NormKind::rms, block), {}, {"0.fixed", "1.fixed"});
}

TEST(Layers, DifferentiateEachKindOfNormAroundAFusedMlpWithDropout) {
  for (const NormKind kind : {NormKind::rms_plus_one, NormKind::layer, NormKind::layer_without_bias}) {
    SCOPED_TRACE(static_cast<int>(kind));
    expect_right_gradients(two_blocks(kind, [=](Graph& graph, Residual& x, const std::string& name) {
      const Value first = x.norm(graph, name + "first");
      const Value second = x.norm(graph, name + "second");
      const Value fused = fused_gated_mlp(graph, first, name + "gate_up", name + "down", 7,
                                          kernel::Function::gelu, {.bias = true}, 0.25);
      x.add(row_norm(graph, fused, name + "output", {kind, layer_epsilon}));
      x.add(second);
    }));
  }
}

TEST(Layers, DifferentiateNormsOfHeadsAndAcrossRanks) {
  expect_right_gradients(two_blocks(NormKind::rms, [](Graph& graph, Residual& x, const std::string& name) {
    constexpr int64_t head_size = 2;
    const Features features{4 * head_size, graph.tensor().share_of(4).scaled(head_size)};
    const Range own{0, features.own.size()};
    const Value both = column_linear(graph, x.norm(graph, name + "norm"), {{name + "in", features, 2}}, {});
    const Value first = both.columns(own);
    const Value second = both.columns(own.shifted(own.end));
    const Value rotated = split_norm(graph, first, name + "rotated", features, layer_epsilon);
    rotate(graph, rotated, head_size, rope_angles(graph, {{0.5F}}));
    const Value sum = plus(
        graph, head_norm(graph, second, name + "heads", head_size, {NormKind::rms_plus_one, layer_epsilon}),
        weightless_head_norm(graph, second, head_size, layer_epsilon));
    const Value product = gated(graph, kernel::Function::silu, rotated,
                                split_norm(graph, sum, name + "split", features, layer_epsilon));
    x.add(row_linear(graph, product, name + "out", features, stream_width, {}));
  }));
}

}  // namespace
}  // namespace troupe::test
