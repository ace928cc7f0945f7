#include "tests/model/gradient_check.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "comm/tcp/tcp_group.hpp"
#include "core/cpu/cpu_device.hpp"
#include "core/random.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "model/plan/executor.hpp"
#include "tests/harness/threads.hpp"

namespace troupe::test::gradient_check {
namespace {

using WholeTensors = std::map<std::string, std::vector<float>>;

struct LossAndGradients {
  double loss = 0;
  WholeTensors gradients;
};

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
LossAndGradients run_rank(const Model& model, const WholeTensors& weights, Axis tensor,
                          const RecordingOptions& saving, Group* group) {
  RecordingOptions options = saving;
  options.tensor = tensor;
  options.capacity = one_row;
  const Program program = build_program(model, options, {0, {}, tensor});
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
  std::iota(pass.batch.keys.as<int32_t>(), pass.batch.keys.as<int32_t>() + one_row.tokens, 0);
  std::iota(pass.batch.positions.as<int32_t>(), pass.batch.positions.as<int32_t>() + one_row.tokens, 0);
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

LossAndGradients run_ranks(const Model& model, const WholeTensors& weights, int64_t ranks,
                           const RecordingOptions& saving) {
  MemoryRendezvous rendezvous;
  std::vector<std::unique_ptr<Group>> groups(ranks);
  std::vector<LossAndGradients> parts(ranks);
  const auto body = [&](int64_t rank) {
    GroupSpec spec{"tensor", std::vector<int64_t>(ranks), rank};
    std::iota(spec.members.begin(), spec.members.end(), 0);
    if (ranks > 1) groups[rank] = connect_tcp_group(spec, rendezvous, std::chrono::minutes(1));
    parts[rank] = run_rank(model, weights, {rank, ranks}, saving, groups[rank].get());
  };
  EXPECT_EQ(run_as_threads(ranks, body), std::vector<std::string>(ranks));
  for (int64_t rank = 1; rank < ranks; ++rank) {
    for (auto& [name, sum] : parts[0].gradients)
      std::ranges::transform(sum, parts[rank].gradients.at(name), sum.begin(), std::plus());
  }
  return parts[0];
}

}  // namespace

void expect_right_gradients(const Model& model, const std::set<std::string>& unused,
                            const std::set<std::string>& constant) {
  WholeTensors weights;
  uint64_t draws = 0;
  const auto draw = [&] { return static_cast<float>(RandomKey(1)[draws++].uniform() * 2 - 1); };
  for_each_element(record(model, {.capacity = one_row}).parameters,
                   [&](const std::string& name, int64_t, int, int64_t) { weights[name].push_back(draw()); });

  std::vector<LossAndGradients> layouts;
  for (const int64_t ranks : {1, 2, 3}) {
    for (const bool checkpointing : {false, true}) {
      layouts.push_back(run_ranks(model, weights, ranks, {.checkpointing = checkpointing}));
      if (ranks < 3)
        layouts.push_back(
            run_ranks(model, weights, ranks, {.checkpointing = checkpointing, .mlp_tile_size = 3}));
    }
  }
  for (const auto& [name, values] : weights) {
    std::vector<float> direction(values.size());
    std::ranges::generate(direction, draw);
    const auto loss_at = [&, &tensor = name](float step) {
      WholeTensors moved = weights;
      for (size_t i = 0; i < direction.size(); ++i) moved[tensor][i] += step * direction[i];
      return run_rank(model, moved, {}, {}, nullptr).loss;
    };
    constexpr float step = 1.0F / 256;
    const double slope = (loss_at(step) - loss_at(-step)) / (2 * step);
    EXPECT_EQ(slope == 0, unused.contains(name)) << name;
    for (size_t index = 0; index < layouts.size(); ++index) {
      const std::vector<float>& gradient = layouts[index].gradients.at(name);
      const double norm =
          std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
      EXPECT_NEAR(std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0),
                  constant.contains(name) ? 0 : slope, 0.005 * norm)
          << name << " in layout " << index;
    }
  }
}

}  // namespace troupe::test::gradient_check
