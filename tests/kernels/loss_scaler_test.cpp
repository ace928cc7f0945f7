// PrepareUpdate over many steps, as DeepSpeed's dynamic loss scaler.
#include <rapidcheck.h>

#include <string_view>

#include "tests/kernels/checks.hpp"

namespace troupe::test {
namespace {

using kernel::LossScaler;
using kernel::StepTotals;
using kernel::UpdateState;

// In `steps`, x is an overflow and a dot is a clean step. `scales` has the scale after each.
void expect_scales(LossScaler scaler, double initial, std::string_view steps, const Values& scales,
                   bool runs_out = false) {
  SCOPED_TRACE(steps);
  on_reference_and_backends([&](Workbench& bench) {
    UpdateState* state = bench.object(UpdateState{.loss_scale = initial});
    Values actual;
    for (const char step : steps) {
      EXPECT_EQ(bench.read_object(state).out_of_scale, 0);
      const StepTotals totals{1, step == 'x' ? infinity : 1};
      bench.launch(kernel::PrepareUpdate{.totals = bench.object(totals), .state = state, .scaler = scaler});
      actual.push_back(bench.read_object(state).loss_scale);
    }
    EXPECT_EQ(actual, scales);
    EXPECT_EQ(bench.read_object(state).out_of_scale != 0, runs_out);
    EXPECT_EQ(bench.read_object(state).updates, std::count(steps.begin(), steps.end(), '.'));
  });
}

TEST(LossScaler, ForgivesOverflowsUntilItsCreditIsSpent) {
  expect_scales({.window = 1000, .hysteresis = 2}, 65536, "xxx", {65536, 32768, 16384});
  expect_scales({.window = 1000, .hysteresis = 1}, 65536, "xx", {32768, 16384});
  expect_scales({.window = 1000, .hysteresis = 3}, 64, "x.x.x.x", {64, 64, 64, 64, 32, 32, 16});
}

TEST(LossScaler, DoublesOneStepAfterEachWindow) {
  expect_scales({.window = 3}, 8, ".......", {8, 8, 8, 16, 16, 16, 32});
  expect_scales({.window = 1}, 8, "...", {8, 16, 32});
  expect_scales({.window = 2, .hysteresis = 2}, 8, "..x...", {8, 8, 8, 8, 8, 16});
}

TEST(LossScaler, RefillsItsCreditAsItDoubles) {
  expect_scales({.window = 2, .hysteresis = 2}, 8, "xx...xx", {8, 4, 4, 4, 8, 8, 4});
}

TEST(LossScaler, RefillsItsCreditOnEveryCleanStepIfAskedTo) {
  expect_scales({.window = 1000, .hysteresis = 2, .consecutive_hysteresis = true}, 8, "x.x.xx",
                {8, 8, 8, 8, 8, 4});
}

TEST(LossScaler, RunsOutOnlyWhenItWouldHalveTheMinimum) {
  expect_scales({.window = 1000, .minimum = 3}, 8, "xx", {4, 3});
  expect_scales({.window = 1000, .minimum = 3}, 8, "xxx", {4, 3, 3}, true);
  expect_scales({.window = 1000, .hysteresis = 2}, 1, "xx", {1, 1}, true);
}

TEST(LossScaler, StaysFixedWithoutAWindow) {
  expect_scales({}, 128, "xx...", {128, 128, 128, 128, 128});
  expect_scales({}, 1, "xx", {1, 1});
}

// Every field after every step, but for those that mean nothing in a skipped one.
Values history(const Backend* backend, kernel::PrepareUpdate call, double initial,
               const std::vector<StepTotals>& steps) {
  Workbench bench(backend);
  call.state = bench.object(UpdateState{.loss_scale = initial});
  Values fields;
  for (const StepTotals& totals : steps) {
    call.totals = bench.object(totals);
    bench.launch(call);
    const UpdateState state = bench.read_object(call.state);
    for (const int64_t count :
         {state.updates, state.skip, state.spent_credit, state.clean_steps, state.out_of_scale})
      fields.push_back(static_cast<double>(count));
    fields.insert(fields.end(), {state.loss_scale, state.norm, state.learning_rate});
    if (state.skip == 0)
      fields.insert(fields.end(), {state.gradient_scale, state.first_correction, state.second_correction});
    // As a host does that learns of a skip one step late.
    call.expected_updates = state.updates + state.skip;
  }
  return fields;
}

TEST(LossScaler, MatchesItsReferenceOverAnySteps) {
  // 1 - beta^updates cancels, which magnifies the last place of the power a hundredfold.
  constexpr Tolerance in_f64{.absolute = 0, .relative = 1e-13};
  EXPECT_TRUE(rc::check([&] {
    const kernel::PrepareUpdate call{
        .max_norm = static_cast<double>(any(0, 2)),
        .learning_rate = 0.5,
        .beta1 = 0.9,
        .beta2 = 0.99,
        .rate_after_skip = 0.25,
        .scaler = {any(0, 4), any(1, 3), any_flag(), static_cast<double>(any(1, 3))}};
    const auto initial = static_cast<double>(any(3, 40));
    constexpr std::array<StepTotals, 8> kinds{
        {{1, 9}, {1, infinity}, {2, 1e4}, {3, 0}, {1, not_a_number}, {2, 700}, {infinity, 1}, {1, 0.01}}};
    std::vector<StepTotals> steps(any(1, 24));
    for (StepTotals& totals : steps) totals = kinds.at(any(0, kinds.size() - 1));
    const Values expected = history(nullptr, call, initial, steps);
    testing::AssertionResult result = testing::AssertionSuccess();
    for_each_backend([&](const Backend& backend) {
      if (result)
        result = near(history(&backend, call, initial, steps), expected, in_f64) << ": " << backend.name;
    });
    if (!result) RC_FAIL(result.message());
  }));
}

}  // namespace
}  // namespace troupe::test
