// An objective is a function of the head alone, and holds in every layout.
#include <nlohmann/json.hpp>

#include "tests/harness/thread_job.hpp"

namespace troupe::test {
namespace {

// Each target has its row's weight.
Meddling weighing_rows(const std::vector<float>& weights) {
  const TargetColumn column = [by_row = weights](int64_t row, std::span<const int32_t> /*ids*/,
                                                 int64_t /*position*/) { return by_row.at(row); };
  return {.objective = [column](Graph& graph, const Head& head) {
    add_log_loss(graph, head, graph.declare_column(column));
  }};
}

TEST(Objective, SignedWeightsOfRowsGiveTheResultOfOneRankInEveryLayout) {
  const Meddling weighted = weighing_rows({2, -1, 0.5, 0, 3, -0.25, 1});
  for (const std::string model : {"qwen3", "bert"}) {
    const Flags job = fixture_job(model) | gradient_step() | Flags{{"head_chunk_size", "16"}};
    const Trained one = train(job, weighted);
    EXPECT_FALSE(
        tensors_near(gradients_in(model, train(job).weights), gradients_in(model, one.weights), 0.1));
    for (const Flags& layout : mixed_layouts()) {
      SCOPED_TRACE(model + testing::PrintToString(layout));
      const Trained many = train(job | layout, weighted);
      EXPECT_NEAR(many.steps.at(0).loss / one.steps.at(0).loss, 1, 1e-5);
      EXPECT_TRUE(tensors_near(gradients_in(model, many.weights), gradients_in(model, one.weights), 1e-4));
    }
  }
}

TEST(Objective, AWeightScalesItsOwnRowsLossAndGradient) {
  const Scratch alone;
  const Scratch among;
  const Trained first = train(random_job(alone, Json::object(), {9}) | gradient_step());
  const Trained all =
      train(random_job(among, Json::object(), {9, 6, 5}) | gradient_step(), weighing_rows({-3, 0, 0}));
  // The first row has 8 of the 15 targets.
  constexpr float factor = -3.0F * 8 / 15;
  EXPECT_NEAR(all.steps.at(0).loss / first.steps.at(0).loss, factor, 1e-5);
  const Tensors start = read_tensors(alone / "model");
  EXPECT_TRUE(
      tensors_near(change_between(start, all.weights, factor), change_between(start, first.weights), 1e-4));
}

TEST(Objective, HeldOutRowsHaveColumnsOfTheirOwn) {
  const Scratch scratch;
  const Flags job =
      holding_out(fixture_job("qwen3"), scratch) | gradient_step() | Flags{{"eval_on_start", "true"}};
  const Objective doubled_if_held_out = [](Graph& graph, const Head& head) {
    const float weight = graph.training() ? 1 : 2;
    add_log_loss(graph, head,
                 graph.declare_column([=](int64_t, std::span<const int32_t>, int64_t) { return weight; }));
  };
  const Trained plain = train(job);
  const Trained weighted = train(job, {.objective = doubled_if_held_out});
  EXPECT_NEAR(weighted.steps.at(0).loss, plain.steps.at(0).loss, 1e-6);
  EXPECT_NEAR(weighted.evaluations.at(0).loss, 2 * plain.evaluations.at(0).loss, 1e-5);
}

}  // namespace
}  // namespace troupe::test
