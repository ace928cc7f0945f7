#include <algorithm>
#include <cmath>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

using kernel::ExpertFunction;

// How many slots each expert has, and how many rows lie after the last offset.
struct ExpertLoads {
  std::vector<int64_t> counts;
  int64_t spare = 3;
};

ExpertLoads any_expert_loads() {
  ExpertLoads loads{std::vector<int64_t>(any(1, 5)), any(0, 3)};
  for (int64_t& count : loads.counts) count = any_flag() ? any(0, 20) : any(0, 2);
  return loads;
}

// Most of 512 experts are idle.
ExpertLoads sparse_expert_loads() {
  ExpertLoads loads{std::vector<int64_t>(512)};
  for (const int64_t expert : {1, 31, 32, 255, 256, 300, 511}) loads.counts[expert] = 1 + expert % 5;
  return loads;
}

// Makes operands for some loads. Whatever a kernel must not read spoils its result: the rows after the last
// offset are NaN, as is the last token, which only those rows name. Without any row the offsets are nonsense.
class SortedSlots {
 public:
  SortedSlots(Workbench& bench, const ExpertLoads& loads)
      : bench_(bench), experts_(std::ssize(loads.counts)), tokens_(std::ranges::max(loads.counts) + 2) {
    Values starts{0};
    Values tokens;
    for (int64_t expert = 0; expert < experts_; ++expert) {
      const int64_t count = loads.counts[expert];
      const int64_t first = 7 * expert % (tokens_ - count - 1);
      for (int64_t i = 0; i < count; ++i)
        tokens.push_back(static_cast<double>(first + i + (i > count / 2 ? 1 : 0)));
      starts.push_back(static_cast<double>(tokens.size()));
    }
    used_ = std::ssize(tokens);
    tokens.resize(used_ + loads.spare, static_cast<double>(tokens_ - 1));
    if (tokens.empty()) starts = bench.draw(experts_ + 1, 1e9);
    offsets_ = bench.indices(starts);
    list_ = bench.indices(tokens);
  }

  int64_t experts() const { return experts_; }
  int64_t tokens() const { return tokens_; }
  int64_t rows() const { return list_.rows; }
  const View& offsets() const { return offsets_; }
  const View& list() const { return list_; }

  View by_slot(int64_t cols, double scale = 1) const { return ending_in_nans(rows(), used_, cols, scale); }
  View by_token(int64_t cols, double scale = 1) const {
    return ending_in_nans(tokens_, tokens_ - 1, cols, scale);
  }

  kernel::SlotRows source(int64_t cols, bool gathers, double scale = 1) const {
    return gathers ? kernel::SlotRows{by_token(cols, scale), list_}
                   : kernel::SlotRows{by_slot(cols, scale), {}};
  }

  // NaN where a kernel is to overwrite it, and numbers in the rows that it must leave.
  View output(int64_t cols) const {
    Values values = bench_.draw(rows() * cols);
    std::fill_n(values.begin(), used_ * cols, not_a_number);
    return bench_.matrix(rows(), cols, values);
  }

 private:
  View ending_in_nans(int64_t rows, int64_t sound_rows, int64_t cols, double scale) const {
    Values values = bench_.draw(sound_rows * cols, scale);
    values.resize(rows * cols, not_a_number);
    return bench_.matrix(rows, cols, values);
  }

  Workbench& bench_;
  int64_t experts_;
  int64_t tokens_;
  int64_t used_ = 0;
  View offsets_;
  View list_;
};

struct GroupedForm {
  bool transposed = false;  // For a weight's gradient: a is gathered.
  bool gathers = false;     // For a weight's gradient: b is.
  bool accumulates = false;
  bool has_bias = false;
  float scale = 1;
};

GroupedForm any_grouped_form() {
  const int64_t start = any(0, 2);
  return {any_flag(), any_flag(), start == 1, start == 2, any_flag() ? 1 : -0.7F};
}

Case grouped_product(const ExpertLoads& loads, int64_t n, int64_t k, GroupedForm form) {
  return [=](Workbench& bench) {
    const SortedSlots slots(bench, loads);
    const int64_t experts = slots.experts();
    const double size = 1 / std::sqrt(k + 1);
    bench.launch(kernel::GroupedMatmul{
        .offsets = slots.offsets(),
        .input = slots.source(k, form.gathers),
        .weights = form.transposed ? bench.random(experts * n, k, size) : bench.random(experts * k, n, size),
        .transposed = form.transposed,
        .output = form.accumulates ? bench.random(slots.rows(), n) : slots.output(n),
        .bias = form.has_bias ? bench.random(experts, n) : View{},
        .accumulate = form.accumulates,
        .scale = form.scale});
  };
}

// A weight's gradient, and a bias's.
Case grouped_gradients(const ExpertLoads& loads, int64_t m, int64_t n, GroupedForm form) {
  return [=](Workbench& bench) {
    const SortedSlots slots(bench, loads);
    const int64_t rows = slots.experts() * m;
    const double size = 1 / std::sqrt(slots.tokens());
    bench.launch(kernel::GroupedWeightGradient{.offsets = slots.offsets(),
                                               .slots = slots.rows(),
                                               .a = slots.source(m, form.transposed),
                                               .b = slots.source(n, form.gathers, size),
                                               .gradient = form.accumulates
                                                               ? bench.random(rows, n, 1, DType::f32)
                                                               : bench.output(rows, n, DType::f32),
                                               .accumulate = form.accumulates});
    bench.launch(kernel::GroupedColumnSum{slots.offsets(), slots.by_slot(n, size),
                                          bench.random(slots.experts(), n, 1, DType::f32)});
  };
}

// With aligned rows, as the tensor cores want them.
Case laid_out_as_a_job(const Case& run) {
  return [=](Workbench& bench) {
    bench.act_as_a_job();
    run(bench);
  };
}

constexpr GroupedForm forward_form{.transposed = true, .gathers = true, .has_bias = true, .scale = 0.5F};
constexpr GroupedForm backward_form{.accumulates = true, .scale = -2};

TEST(GroupedMatmul, MatchesItsReferenceInEveryForm) {
  EXPECT_TRUE(always_matches_reference(
      [] { return grouped_product(any_expert_loads(), any(0, 70), any(0, 50), any_grouped_form()); }));
  EXPECT_TRUE(always_matches_reference([] {
    return laid_out_as_a_job(
        grouped_product(any_expert_loads(), 8 * any(1, 5), 8 * any(1, 5), any_grouped_form()));
  }));
}

TEST(GroupedMatmul, MatchesItsReferenceAcrossTiles) {
  for (const GroupedForm& form : {forward_form, backward_form}) {
    SCOPED_TRACE(form.transposed);
    EXPECT_TRUE(matches_in_every_type(grouped_product({{131, 0, 1, 64}}, 67, 35, form)));
    EXPECT_TRUE(matches_in_every_type(laid_out_as_a_job(grouped_product({{0, 129, 3}}, 136, 104, form))));
    EXPECT_TRUE(matches_in_every_type(laid_out_as_a_job(grouped_product({{0, 0, 390}, 0}, 16, 8, form))));
    EXPECT_TRUE(matches_in_every_type(grouped_product({{2, 7}}, 1031, 9, form)));
    EXPECT_TRUE(matches_in_every_type(grouped_product({{7}}, 131, 521, form)));
  }
}

TEST(GroupedMatmul, PassesOverIdleExperts) {
  for (const GroupedForm& form : {forward_form, backward_form})
    for (const ExpertLoads& loads : {sparse_expert_loads(), ExpertLoads{{0, 0}, 5}, ExpertLoads{{0, 0}, 0}})
      EXPECT_TRUE(matches_in_every_type(laid_out_as_a_job(grouped_product(loads, 8, 8, form))));
}

// The terms that cancel are far apart, and a half type between them would lose all the others.
TEST(GroupedMatmul, RoundsOnlyTheWholeSum) {
  constexpr int64_t depth = 600;
  const Case run = [](Workbench& bench) {
    Values input(depth, 0);
    input.front() = 4096;
    input[1] = input[depth / 2] = 1;
    input.back() = -4096;
    const View output = bench.filled(1, 16, 1);
    bench.launch(kernel::GroupedMatmul{.offsets = bench.indices({0, 1}),
                                       .input = {bench.matrix(1, depth, input)},
                                       .weights = bench.filled(depth, 16, 1),
                                       .output = output,
                                       .accumulate = true});
    EXPECT_EQ(bench.read(output), Values(16, 3));
  };
  for (const DType dtype : half_types) on_reference_and_backends(run, dtype);
}

// A tile that reaches into the next expert's slots or weights would multiply them by zero.
TEST(GroupedMatmul, KeepsANanWithinItsExpert) {
  EXPECT_TRUE(matches_in_every_type(laid_out_as_a_job([](Workbench& bench) {
    const auto spoiled_from = [&](int64_t first, int64_t rows) {
      Values values = bench.draw(first * 8);
      values.resize(rows * 8, not_a_number);
      return bench.matrix(rows, 8, values);
    };
    const View offsets = bench.indices({0, 3, 5});
    const kernel::SlotRows input{spoiled_from(3, 5)};
    for (const bool transposed : {false, true})
      bench.launch(
          kernel::GroupedMatmul{offsets, input, spoiled_from(8, 16), transposed, bench.random(5, 8)});
    bench.launch(kernel::GroupedWeightGradient{offsets, 5, input, input, bench.random(16, 8, 1, DType::f32)});
  })));
}

TEST(GroupedWeightGradient, MatchesItsReferenceInEveryFormAsDoesTheColumnSum) {
  EXPECT_TRUE(always_matches_reference(
      [] { return grouped_gradients(any_expert_loads(), any(0, 40), any(0, 70), any_grouped_form()); }));
  EXPECT_TRUE(always_matches_reference([] {
    return laid_out_as_a_job(
        grouped_gradients(any_expert_loads(), 8 * any(1, 5), 8 * any(1, 5), any_grouped_form()));
  }));
}

TEST(GroupedWeightGradient, MatchesItsReferenceAcrossTiles) {
  for (const GroupedForm& form : {forward_form, backward_form}) {
    SCOPED_TRACE(form.transposed);
    EXPECT_TRUE(matches_in_every_type(grouped_gradients({{300, 0, 1}}, 19, 35, form)));
    EXPECT_TRUE(matches_in_every_type(laid_out_as_a_job(grouped_gradients({{0, 131}}, 136, 136, form))));
    EXPECT_TRUE(matches_in_every_type(grouped_gradients({{2, 5}}, 521, 5, form)));
    EXPECT_TRUE(matches_in_every_type(grouped_gradients({{2, 5}}, 5, 521, form)));
  }
}

TEST(GroupedWeightGradient, GivesIdleExpertsZerosUnlessItAccumulates) {
  for (const GroupedForm& form : {forward_form, backward_form})
    for (const ExpertLoads& loads : {sparse_expert_loads(), ExpertLoads{{0, 0}, 5}, ExpertLoads{{0, 0}, 0}})
      EXPECT_TRUE(matches_in_every_type(laid_out_as_a_job(grouped_gradients(loads, 8, 8, form))));
  on_reference_and_backends([](Workbench& bench) {
    const View gradient = bench.output(6, 5);
    bench.launch(kernel::GroupedWeightGradient{.gradient = gradient});
    EXPECT_EQ(bench.read(gradient), Values(30, 0));
  });
}

constexpr std::array expert_functions{ExpertFunction::silu, ExpertFunction::gelu_tanh,
                                      ExpertFunction::clamped};

// The weights and their gradient are columns of wider matrices. The inputs reach past the clamps.
Case expert_gate(const ExpertLoads& loads, int64_t width, ExpertFunction function) {
  return [=](Workbench& bench) {
    const SortedSlots slots(bench, loads);
    const Range own{1, slots.experts() + 1};
    kernel::ExpertGate forward{function,
                               slots.offsets(),
                               slots.list(),
                               slots.by_token(own.end + 2, 0.125).col_range(own),
                               slots.by_slot(2 * width, 9),
                               slots.output(width)};
    bench.launch(forward);
    forward.output = {};
    bench.launch(kernel::ExpertGateBackward{forward, slots.by_slot(width, 0.125 / std::sqrt(width + 1)),
                                            slots.output(2 * width),
                                            bench.random(slots.tokens(), own.end + 2).col_range(own)});
  };
}

TEST(ExpertGate, MatchesItsReference) {
  for (const ExpertFunction function : expert_functions) {
    SCOPED_TRACE(static_cast<int>(function));
    EXPECT_TRUE(matches_in_every_type(expert_gate({{131, 0, 9}}, 67, function)));
    EXPECT_TRUE(matches_in_every_type(laid_out_as_a_job(expert_gate({{0, 3, 2}}, 1032, function))));
  }
  for (const ExpertLoads& loads : {sparse_expert_loads(), ExpertLoads{{0, 0}, 5}, ExpertLoads{{0, 0}, 0}})
    EXPECT_TRUE(matches_reference(expert_gate(loads, 8, ExpertFunction::silu)));
  EXPECT_TRUE(always_matches_reference(
      [] { return expert_gate(any_expert_loads(), any(1, 40), expert_functions.at(any(0, 2))); }));
}

TEST(ExpertGate, ClampsAlternateColumnsAndKeepsTheSlopeAtTheLimit) {
  on_reference_and_backends([](Workbench& bench) {
    const kernel::ExpertGate forward{
        ExpertFunction::clamped,
        bench.indices({0, 1}),
        bench.indices({0}),
        bench.filled(1, 1, 1),
        bench.matrix(1, 10, {8, 9, 7, -7, 100, -100, not_a_number, 0, 7, not_a_number}),
        bench.output(1, 5)};
    const View gradient = bench.output(1, 10);
    bench.launch(forward);
    bench.launch(kernel::ExpertGateBackward{forward, bench.filled(1, 5, 1), gradient, bench.output(1, 1)});
    constexpr double opened = 6.9999531;  // 7 · sigmoid(1.702 · 7)
    constexpr double slope = 1.0000731;
    EXPECT_TRUE(
        near(bench.read(forward.output), {8 * opened, -6 * opened, -6 * opened, not_a_number, not_a_number}));
    EXPECT_TRUE(near(bench.read(gradient.col_range({0, 6})), {0, 0, -6 * slope, opened, 0, 0}));
  });
}

TEST(ExpertGate, HasTheRightDerivative) {
  constexpr int64_t width = 5;
  for (const ExpertFunction function : expert_functions) {
    // Some inputs are to pass the clamps, so they are stretched by this factor.
    constexpr double stretch = 9;
    const auto scaled = [](Workbench& bench, const View& view, double factor) {
      Values values = bench.read(view);
      for (double& value : values) value *= factor;
      return bench.matrix(view.rows, view.cols, values);
    };
    const auto call = [&](Workbench& bench, const Views& inputs) {
      return kernel::ExpertGate{function, bench.indices({0, 2, 2, 4}), bench.indices({0, 2, 1, 2}),
                                scaled(bench, inputs[1], 1 / stretch), scaled(bench, inputs[0], stretch)};
    };
    const auto forward = [&](Workbench& bench, const Views& inputs) {
      kernel::ExpertGate gate = call(bench, inputs);
      gate.output = bench.output(4, width);
      bench.launch(gate);
      return gate.output;
    };
    const auto backward = [&](Workbench& bench, const Views& inputs, View incoming) {
      const Views gradients{bench.output(4, 2 * width), bench.filled(3, 3, 0)};
      bench.launch(kernel::ExpertGateBackward{call(bench, inputs), incoming, gradients[0], gradients[1]});
      return Views{scaled(bench, gradients[0], stretch), scaled(bench, gradients[1], 1 / stretch)};
    };
    EXPECT_TRUE(matches_differences({{{4, 2 * width}, {3, 3}}, forward, backward}))
        << static_cast<int>(function);
  }
}

}  // namespace
}  // namespace troupe::test
