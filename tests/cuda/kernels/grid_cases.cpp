// Shapes at which the CUDA kernels change their ways: wider teams, more blocks than a grid has, longer sorts.
#include <cmath>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

Case norm(int64_t tokens, int64_t width) {
  return [=](Workbench& bench) {
    const View input = bench.random(tokens, width);
    const View weight = bench.random(1, width);
    bench.launch(kernel::RmsNorm{.input = input, .weight = weight, .output = bench.output(tokens, width)});
    bench.launch(kernel::RmsNormBackward{input, weight, 0.01F, bench.random(tokens, width, 0.125),
                                         bench.random(tokens, width), bench.output(tokens, width),
                                         bench.random(1, width, 1, DType::f32)});
  };
}

Case layer_norm(int64_t tokens, int64_t width, bool frozen) {
  return [=](Workbench& bench) {
    const View input = bench.random(tokens, width);
    const View weight = bench.random(1, width);
    const auto gradient = [&] { return frozen ? View{} : bench.random(1, width, 1, DType::f32); };
    bench.launch(
        kernel::LayerNorm{input, {}, {}, weight, bench.random(1, width), 0, bench.output(tokens, width)});
    bench.launch(kernel::LayerNormBackward{input, weight, 0.01F, bench.random(tokens, width, 0.125),
                                           bench.random(tokens, width), bench.output(tokens, width),
                                           gradient(), gradient()});
  };
}

TEST(CudaLayerNorm, TakesTeamsOfSeveralWarpsAndRowsTooWideForSharedMemory) {
  for (const int64_t width : {520, 768, 4099, 6112, 6113})
    for (const bool frozen : {false, true})
      EXPECT_TRUE(matches_in_every_type(layer_norm(5, width, frozen))) << width;
}

TEST(CudaLayerNorm, TakesMoreRowsThanItsGridHasTeams) {
  EXPECT_TRUE(matches_reference(layer_norm(2200, 264, false), {}, 1, Members::first));
}

TEST(CudaNorm, TakesTeamsOfSeveralWarpsAndRunsTooWideForSharedMemory) {
  for (const int64_t width : {520, 896, 2048, 4099, 12224, 12225})
    EXPECT_TRUE(matches_in_every_type(norm(5, width))) << width;
}

TEST(CudaNorm, TakesMoreRunsThanItsGridHasTeams) {
  EXPECT_TRUE(matches_reference(norm(2200, 264), {}, 1, Members::first));
}

TEST(CudaSplitNorm, TakesRowsTooWideForSharedMemoryAndMoreThanItsGridHasTeams) {
  for (const Shape shape : {Shape{3, 12225}, {2200, 264}}) {
    const Case run = [tokens = shape.rows, width = shape.cols](Workbench& bench) {
      const kernel::SplitRmsNorm forward{bench.random(tokens, width), bench.random(1, width),
                                         bench.output(tokens, 1), 2 * width, 0.01F};
      bench.launch(kernel::RowDot{forward.input, forward.input, {}, forward.squares});
      bench.launch(kernel::SplitRmsNormBackward{forward, bench.random(tokens, width, 0.125),
                                                bench.random(tokens, 1), bench.output(tokens, width),
                                                bench.random(1, width)});
    };
    EXPECT_TRUE(matches_reference(run, {}, 1, Members::first)) << shape.cols;
  }
}

TEST(CudaSums, TakeMoreSlabsAndPacksThanTheirGridsHave) {
  EXPECT_TRUE(matches_in_every_type([](Workbench& bench) {
    bench.launch(kernel::ColumnSum{bench.random(33001, 3, 0.01), bench.random(1, 3, 1, DType::f32)});
  }));
  const Case squares = [](Workbench& bench) {
    bench.launch(kernel::SumOfSquares{bench.random(1, 2200003), bench.filled(1, 1, 3, DType::f64)});
  };
  EXPECT_TRUE(matches_reference(squares, {0, 1e-12}, 1, Members::first));
}

// Magnitudes vary so widely that any other order rounds differently.
TEST(CudaScatter, AddsDuplicatesInOrderAcrossSortedRuns) {
  constexpr int64_t cols = 5;
  for (const Shape shape : {Shape{1024, 7}, {1025, 1}, {3073, 2000}, {5000, 40}, {32768, 300}}) {
    for_each_backend([count = shape.rows, ids = shape.cols](const Backend& backend) {
      Workbench bench(&backend);
      Values inputs = bench.draw(count * cols);
      for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = std::ldexp(inputs[i], static_cast<int>(i % 23));
      const View indices = bench.random_indices(count, {-1, ids + 1});
      const View table = bench.filled(ids, cols, 0);
      bench.launch(kernel::ScatterRows{
          .input = bench.matrix(count, cols, inputs), .indices = indices, .table = table});

      std::vector<float> expected(ids * cols);
      const Values drawn = bench.read(indices);
      for (int64_t i = 0; i < count * cols; ++i) {
        const auto id = static_cast<int64_t>(drawn[i / cols]);
        if (id >= 0 && id < ids) expected[id * cols + i % cols] += static_cast<float>(inputs[i]);
      }
      EXPECT_TRUE(near(bench.read(table), {expected.begin(), expected.end()}, {0, 0})) << count;
    });
  }
}

// A workbench's rows are seldom aligned, whereas a job's are.
class DenseOperands {
 public:
  DenseOperands(const Backend& backend, Workbench& bench) : backend_(backend), bench_(bench) {}

  View copy_of(const View& view) {
    buffers_.push_back(backend_.device.allocate(Memory::device, view.dtype, view.size(), "a test"));
    const View dense = buffers_.back().view().reshaped(view.rows, view.cols);
    bench_.launch(kernel::Copy{view, dense});
    return dense;
  }

 private:
  const Backend& backend_;
  Workbench& bench_;
  std::vector<Buffer> buffers_;
};

// Runs a layer's kernels but the matmuls on operands that went through `place`. Returns all their values.
std::vector<Values> run_layer(Workbench& bench, const std::function<View(View)>& place) {
  constexpr int64_t tokens = 70;
  constexpr int64_t width = 96;
  Views views;
  const auto make = [&](int64_t rows, int64_t cols, std::optional<DType> type = {}) {
    return views.emplace_back(place(bench.random(rows, cols, 1, type)));
  };
  const auto hidden = [&] { return make(tokens, width); };
  const View ids = bench.random_indices(tokens, {0, 9});
  bench.launch(kernel::GatherRows{make(9, width), 0, ids, hidden()});
  bench.launch(kernel::ScatterRows{hidden(), ids, -1, make(9, width, DType::f32)});
  bench.launch(kernel::RmsNorm{hidden(), hidden(), hidden(), make(1, width), 0.01F, hidden()});
  bench.launch(kernel::RmsNormBackward{hidden(), make(1, width), 0.01F, hidden(), hidden(), hidden(),
                                       make(1, width, DType::f32)});
  bench.launch(
      kernel::LayerNorm{hidden(), hidden(), hidden(), make(1, width), make(1, width), 0.01F, hidden()});
  bench.launch(kernel::LayerNormBackward{hidden(), make(1, width), 0.01F, hidden(), hidden(), hidden(),
                                         make(1, width, DType::f32), make(1, width, DType::f32)});
  bench.launch(kernel::Activate{kernel::Function::gelu, hidden(), hidden()});
  bench.launch(kernel::ActivateBackward{kernel::Function::gelu_tanh, hidden(), hidden(), hidden()});
  bench.launch(kernel::Blend{hidden(), bench.noise(tokens, 0.1F), 3, hidden(), hidden()});
  bench.launch(kernel::Rope{hidden(), make(tokens, 32, DType::f32), 48});
  bench.launch(kernel::Gate{kernel::Function::silu, hidden(), hidden(), hidden()});
  bench.launch(
      kernel::GateBackward{kernel::Function::silu, hidden(), hidden(), hidden(), hidden(), hidden()});
  bench.launch(kernel::Scale{hidden(), 1.5F, make(1, width), hidden()});
  bench.launch(kernel::RowDot{hidden(), hidden(), make(1, width), make(tokens, 1)});
  const kernel::SplitRmsNorm split{hidden(), make(1, width), make(tokens, 1, DType::f32),
                                   width,    0.25F,          hidden()};
  bench.launch(split);
  bench.launch(kernel::SplitRmsNormBackward{split, hidden(), make(tokens, 1, DType::f32), hidden(),
                                            make(1, width, DType::f32)});
  bench.launch(kernel::ColumnSum{hidden(), make(1, width, DType::f32)});
  const kernel::LogitStatistics logits{hidden(), 0, ids, make(tokens, 3, DType::f32)};
  bench.launch(logits);
  bench.launch(kernel::CrossEntropy{logits.logits, 0, ids, logits.statistics, {}, true});
  // cuDNN declines a head size that is no multiple of 8, so this is the general path on any GPU.
  const kernel::Attention attention{
      {bench.indices({0, 9, tokens}), 12}, hidden(), hidden(), hidden(), hidden(),
      make(tokens, 8, DType::f32)};
  bench.launch(attention);
  bench.launch(kernel::AttentionBackward{attention, hidden(), hidden(), hidden(), hidden(),
                                         make(tokens, 8, DType::f32)});
  std::vector<Values> values;
  for (const View& view : views) values.push_back(bench.read(view));
  return values;
}

TEST(CudaKernels, GiveTheSameBitsOnAlignedOperands) {
  for_each_backend([](const Backend& backend) {
    for (const DType dtype : float_types) {
      Workbench strided(&backend, 1, dtype);
      Workbench bench(&backend, 1, dtype);
      DenseOperands dense(backend, bench);
      EXPECT_TRUE(run_layer(bench, [&](View view) { return dense.copy_of(view); }) ==
                  run_layer(strided, [](View view) { return view; }))
          << name_of(dtype);
    }
  });
}

}  // namespace
}  // namespace troupe::test
