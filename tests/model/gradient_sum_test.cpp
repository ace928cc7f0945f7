// A value may have several consumers, in any block and under any layout.
#include <gtest/gtest.h>

#include "model/layers/arithmetic.hpp"
#include "model/layers/head.hpp"
#include "model/layers/mlp.hpp"
#include "model/layers/norm.hpp"
#include "tests/model/gradient_check.hpp"

namespace troupe::test {
namespace {

using gradient_check::one_row;

// `shared` feeds a linear layer in its own block, a norm in the next, and an MLP in the last. `used` feeds
// two blocks, and lies beside columns that feed nothing.
void branching_model(Graph& graph) {
  constexpr int64_t width = 8;
  graph.begin_unit();
  const TokenTable table = token_table(graph, "embedding", 11, width);
  Residual x(embed(graph, table, std::nullopt), {NormKind::rms, 1e-6F});

  graph.begin_unit();
  const Value shared = x.norm(graph, "0.norm");
  const Features features = split_features(graph, 6, "features");
  const Value used = column_linear(graph, shared, {{"0.up", features}, {"unused", features}}, {})
                         .columns({0, features.own.size()});
  x.add(row_linear(graph, activate(graph, used, kernel::Function::gelu), "0.down", features, width, {}));

  graph.begin_unit();
  const Value mixed = post_norm(graph, shared, x.norm(graph, "1.norm"), "1.mix", 1e-5F);
  x.add(post_norm(graph, mixed, row_linear(graph, used, "1.down", features, width, {}), "1.out", 1e-5F));

  graph.begin_unit();
  const Value normed = x.norm(graph, "2.norm");
  x.add(post_norm(graph, gated_mlp(graph, normed, "2.first", 6, kernel::Function::silu),
                  gated_mlp(graph, shared, "2.second", 6, kernel::Function::silu, {.bias = true}), "2.out",
                  1e-5F));

  const TokenTable head = begin_head(graph, table, "head", false);
  add_log_loss(graph, TokenHead{x.norm(graph, "norm"), head});
}

TEST(Graph, SumsTheGradientsOfAValuesConsumers) {
  gradient_check::expect_right_gradients(branching_model, {"unused.weight"});
}

TEST(Graph, RefusesToOverwriteWhatADerivativeReads) {
  const Model model = [](Graph& graph) {
    const Value output = graph.per_token(4, Placement::replicated);
    graph.emit(zero(output));
    graph.on_backward([=, &graph] { graph.emit(copy(output, graph.like(output))); });
    graph.change_in_place(output);
  };
  EXPECT_DEATH(record(model, {.capacity = one_row}), "overwritten");
}

TEST(Graph, KeepsAValueThatIsOverwrittenAfterItsRecipe) {
  const Model model = [](Graph& graph) {
    const Value output = graph.per_token(4, Placement::replicated);
    graph.emit(zero(output));
    graph.recompute_with(output, zero(output));
    graph.change_in_place(output);
  };
  EXPECT_FALSE(record(model, {.capacity = one_row}).activations.at(0).recipe);
}

}  // namespace
}  // namespace troupe::test
