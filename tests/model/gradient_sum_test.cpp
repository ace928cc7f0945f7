// A value may have several consumers, in any block and under any layout.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "comm/gloo/gloo_group.hpp"
#include "core/cpu/cpu_device.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "model/layers/head.hpp"
#include "model/layers/mlp.hpp"
#include "model/layers/norm.hpp"
#include "model/plan/executor.hpp"
#include "tests/harness/threads.hpp"

namespace troupe::test {
namespace {

// `shared` feeds a linear layer in its own block, a norm in the next, and an MLP in the last. `used` feeds
// two blocks, and lies beside columns that feed nothing.
void branching_model(Graph& graph) {
  constexpr int64_t width = 8;
  graph.begin_unit();
  const TokenTable table = token_table(graph, "embedding", 11, width);
  Residual x(embed(graph, table, std::nullopt), NormKind::rms, 1e-6F);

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
  x.add(post_norm(graph, gated_mlp(graph, normed, "2.first", 6, false),
                  gated_mlp(graph, shared, "2.second", 6, true), "2.out", 1e-5F));

  const TokenTable head = begin_head(graph, table, "head", false);
  add_log_loss(graph, TokenHead{x.norm(graph, "norm"), head});
}

using WholeTensors = std::map<std::string, std::vector<float>>;

struct LossAndGradients {
  double loss = 0;
  WholeTensors gradients;
};

constexpr BatchShape one_row{7, 1, 6, 7};

// Calls visit(tensor, index in it, unit, index in that) for each of a rank's elements.
template <class Visit>
void for_each_element(const Parameters& parameters, Visit visit) {
  for (const Parameter& parameter : parameters.all) {
    int64_t place = parameter.offset;
    for (const auto& [tensor, box] : parameter.pieces) {
      for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
        for (int64_t col = box.cols.begin; col < box.cols.end; ++col)
          visit(tensor.name, row * tensor.shape.back() + col, parameter.unit, place++);
      }
    }
  }
}

// One rank's part of a pass. The ranks' results add up to the whole.
LossAndGradients run_rank(const WholeTensors& weights, Axis tensor, bool checkpointing, Group* group) {
  const Program program =
      build_program(branching_model, {.tensor = tensor, .capacity = one_row, .checkpointing = checkpointing},
                    {0, {}, tensor});
  const Parameters& parameters = program.tape.parameters;
  CpuDevice device;
  CpuKernels kernels;
  const std::unique_ptr<Stream> stream = device.make_stream("test");
  std::vector<Buffer> memory;
  const auto filled = [&](DType dtype, int64_t size, int byte) {
    const View view = memory.emplace_back(device.allocate(Memory::host, dtype, size, "test")).view();
    std::memset(view.data, byte, view.bytes());
    return view;
  };
  // Whatever is read before it is written is NaN.
  Executor executor(program, filled(DType::u8, program.arena.passing, 0xFF), device, kernels, *stream);
  std::vector<View> values;
  std::vector<View> gradients;
  for (int unit = 0; unit < std::ssize(parameters.units); ++unit) {
    executor.set_unit(Lent::weights, unit,
                      values.emplace_back(filled(DType::f32, parameters.units[unit].size, 0)));
    executor.set_unit(Lent::gradient, unit,
                      gradients.emplace_back(filled(DType::f32, parameters.units[unit].size, 0)));
  }
  for_each_element(parameters, [&](const std::string& name, int64_t index, int unit, int64_t place) {
    values[unit].as<float>()[place] = weights.at(name).at(index);
  });

  const BatchLayout layout(one_row);
  const Pass pass{.shape = one_row,
                  .batch = layout.views(filled(DType::i32, layout.elements(), 0), one_row),
                  .loss = filled(DType::f64, 1, 0),
                  .tallies = filled(DType::f64, program.tape.tally_totals().size(), 0)};
  std::iota(pass.batch.ids.as<int32_t>(), pass.batch.ids.as<int32_t>() + one_row.tokens, 2);
  std::iota(pass.batch.target_tokens.as<int32_t>(), pass.batch.target_tokens.as<int32_t>() + one_row.targets,
            0);
  std::iota(pass.batch.labels.as<int32_t>(), pass.batch.labels.as<int32_t>() + one_row.targets, 3);
  executor.begin(pass);
  for (int task = 0; task < std::ssize(program.tape.tasks); ++task) {
    if (program.tape.tasks[task].is_exchange()) {
      group->enqueue(*stream, executor.bind_exchange(task).second);
    } else {
      executor.launch(task);
    }
  }
  stream->synchronize();

  LossAndGradients result{*pass.loss.as<double>()};
  for (const auto& [name, tensor_values] : weights) result.gradients[name].resize(tensor_values.size());
  for_each_element(parameters, [&](const std::string& name, int64_t index, int unit, int64_t place) {
    result.gradients[name][index] = gradients[unit].as<float>()[place];
  });
  return result;
}

LossAndGradients run_ranks(const WholeTensors& weights, int64_t ranks, bool checkpointing) {
  MemoryRendezvous rendezvous;
  std::vector<std::unique_ptr<Group>> groups(ranks);
  std::vector<LossAndGradients> parts(ranks);
  const auto body = [&](int64_t rank) {
    GroupSpec spec{"tensor", std::vector<int64_t>(ranks), rank};
    std::iota(spec.members.begin(), spec.members.end(), 0);
    if (ranks > 1) groups[rank] = connect_gloo_group(spec, rendezvous, std::chrono::minutes(1));
    parts[rank] = run_rank(weights, {rank, ranks}, checkpointing, groups[rank].get());
  };
  EXPECT_EQ(run_as_threads(ranks, body), std::vector<std::string>(ranks));
  for (int64_t rank = 1; rank < ranks; ++rank) {
    for (auto& [name, sum] : parts[0].gradients)
      std::ranges::transform(sum, parts[rank].gradients.at(name), sum.begin(), std::plus());
  }
  return parts[0];
}

TEST(Graph, SumsTheGradientsOfAValuesConsumers) {
  WholeTensors weights;
  uint64_t draws = 0;
  const auto draw = [&] { return static_cast<float>(RandomKey(1)[draws++].uniform() * 2 - 1); };
  for_each_element(record(branching_model, {.capacity = one_row}).parameters,
                   [&](const std::string& name, int64_t, int, int64_t) { weights[name].push_back(draw()); });

  std::vector<LossAndGradients> layouts;
  for (const int64_t ranks : {1, 2, 3}) {
    for (const bool checkpointing : {false, true})
      layouts.push_back(run_ranks(weights, ranks, checkpointing));
  }
  for (const auto& [name, values] : weights) {
    std::vector<float> direction(values.size());
    std::ranges::generate(direction, draw);
    const auto loss_at = [&, &tensor = name](float step) {
      WholeTensors moved = weights;
      for (size_t i = 0; i < direction.size(); ++i) moved[tensor][i] += step * direction[i];
      return run_rank(moved, {}, false, nullptr).loss;
    };
    constexpr float step = 1.0F / 256;
    const double slope = (loss_at(step) - loss_at(-step)) / (2 * step);
    EXPECT_EQ(slope == 0, name == "unused.weight") << name;
    for (size_t index = 0; index < layouts.size(); ++index) {
      const std::vector<float>& gradient = layouts[index].gradients.at(name);
      const double norm =
          std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
      EXPECT_NEAR(std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0), slope,
                  0.005 * norm)
          << name << " in layout " << index;
    }
  }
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
