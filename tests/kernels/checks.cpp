#include "tests/kernels/checks.hpp"

#include <rapidcheck.h>

#include <cmath>
#include <numeric>

namespace troupe::test {

namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

std::vector<Values> read_all(Workbench& bench, const Views& views) {
  std::vector<Values> values;
  for (const View& view : views) values.push_back(bench.read(view));
  return values;
}

Views place_all(Workbench& bench, const std::vector<Shape>& shapes, const std::vector<Values>& values) {
  Views views;
  for (size_t i = 0; i < shapes.size(); ++i)
    views.push_back(bench.matrix(shapes[i].rows, shapes[i].cols, values[i]));
  return views;
}

AssertionResult all_near(const std::vector<Values>& actual, const std::vector<Values>& expected,
                         Tolerance tolerance) {
  if (actual.size() != expected.size()) return AssertionFailure() << "the numbers of matrices differ";
  for (size_t i = 0; i < expected.size(); ++i)
    if (AssertionResult result = near(actual[i], expected[i], tolerance); !result)
      return result << " in matrix " << i;
  return AssertionSuccess();
}

// `exact` is the reference's result, which no store has rounded.
AssertionResult near_once_stored(const Values& actual, Values exact, DType dtype, Tolerance tolerance) {
  if (!is_half(dtype)) return near(actual, exact, tolerance);
  double largest = 1;
  for (double& value : exact) {
    if (std::isinf(rounded(value, dtype))) value = rounded(value, dtype);
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const Rounding rounding = rounding_of(dtype);
  return near(
      actual, exact,
      {tolerance.absolute + rounding.absolute + tolerance.inner_roundings * rounding.relative * largest,
       tolerance.relative + rounding.relative});
}

AssertionResult check_family(std::span<const Backend> family, const Case& run, uint32_t seed, DType dtype,
                             const std::vector<Values>& expected, Tolerance tolerance) {
  std::vector<Values> first;
  for (const Backend& backend : family) {
    Workbench bench(&backend, seed, dtype);
    run(bench);
    std::vector<Values> actual = read_all(bench, bench.matrices());
    const bool leads = &backend == &family.front();
    if (actual.size() != expected.size()) return AssertionFailure() << "the numbers of matrices differ";
    for (size_t i = 0; i < actual.size(); ++i) {
      AssertionResult result =
          leads ? near_once_stored(actual[i], expected[i], bench.matrices()[i].dtype, tolerance)
                : near(actual[i], first[i], {0, 0});
      if (!result)
        return result << " in matrix " << i << ": " << backend.name << " against "
                      << (leads ? "the reference" : family.front().name);
      if (!bench.guards_intact(bench.matrices()[i]))
        return AssertionFailure() << backend.name << " wrote outside matrix " << i;
    }
    if (leads) first = std::move(actual);
  }
  return AssertionSuccess();
}

// The gradient of output · weights.
std::vector<Values> central_differences(const Differentiable& function, std::vector<Values> inputs,
                                        const Values& weights) {
  constexpr double step = 1e-5;
  const auto objective = [&] {
    Workbench bench(nullptr);
    const Values output = bench.read(function.forward(bench, place_all(bench, function.inputs, inputs)));
    return std::inner_product(output.begin(), output.end(), weights.begin(), 0.0);
  };
  std::vector<Values> gradients;
  for (Values& input : inputs) {
    Values& gradient = gradients.emplace_back();
    for (double& element : input) {
      const double centre = element;
      element = centre + step;
      const double above = objective();
      element = centre - step;
      gradient.push_back((above - objective()) / (2 * step));
      element = centre;
    }
  }
  return gradients;
}

}  // namespace

AssertionResult near(const Values& actual, const Values& expected, Tolerance tolerance) {
  if (actual.size() != expected.size()) return AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < expected.size(); ++i) {
    const double allowed = tolerance.absolute + tolerance.relative * std::abs(expected[i]);
    const bool good =
        std::isfinite(expected[i]) ? std::abs(actual[i] - expected[i]) <= allowed : !std::isfinite(actual[i]);
    if (!good) return AssertionFailure() << "element " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return AssertionSuccess();
}

AssertionResult matches_reference(const Case& run, Tolerance tolerance, uint32_t seed, Members members,
                                  DType dtype) {
  Workbench reference(nullptr, seed, dtype);
  run(reference);
  const std::vector<Values> expected = read_all(reference, reference.matrices());
  AssertionResult result = AssertionSuccess();
  const auto check = [&](std::span<const Backend> family) {
    if (result) result = check_family(family, run, seed, dtype, expected, tolerance);
  };
  for_each_family(check, members);
  if (!result) result << ", in " << name_of(dtype);
  return result;
}

AssertionResult matches_in_every_type(const Case& run, Tolerance tolerance) {
  for (const DType dtype : float_types)
    if (AssertionResult result = matches_reference(run, tolerance, 1, Members::all, dtype); !result)
      return result;
  return AssertionSuccess();
}

bool always_matches_reference(const std::function<Case()>& draw, Tolerance tolerance, Members members) {
  return rc::check([&] {
    const Case run = draw();
    // At its full size from the first case on, so that small shapes meet every type.
    const DType dtype =
        float_types.at(*rc::gen::resize(rc::kNominalSize, rc::gen::inRange<size_t>(0, float_types.size())));
    const AssertionResult result = matches_reference(run, tolerance, any(1, 1000), members, dtype);
    if (!result) RC_FAIL(result.message());
  });
}

int64_t any(int64_t least, int64_t most) { return *rc::gen::inRange(least, most + 1); }

bool any_flag() { return *rc::gen::arbitrary<bool>(); }

void on_reference_and_backends(const Case& run, DType dtype) {
  SCOPED_TRACE(name_of(dtype));
  Workbench reference(nullptr, 1, dtype);
  run(reference);
  for_each_backend([&](const Backend& backend) {
    Workbench bench(&backend, 1, dtype);
    run(bench);
  });
}

AssertionResult matches_differences(const Differentiable& function) {
  Workbench source(nullptr);
  std::vector<Values> inputs;
  inputs.reserve(function.inputs.size());
  for (const Shape& shape : function.inputs) inputs.push_back(source.draw(shape.rows * shape.cols));
  const View output = function.forward(source, place_all(source, function.inputs, inputs));
  const Values weights = source.draw(output.size());
  const std::vector<Values> expected = central_differences(function, inputs, weights);
  AssertionResult result = AssertionSuccess();
  for_each_backend([&](const Backend& backend) {
    if (!result) return;
    Workbench bench(&backend);
    const Views views = place_all(bench, function.inputs, inputs);
    const Views gradients = function.backward(bench, views, bench.matrix(output.rows, output.cols, weights));
    result = all_near(read_all(bench, gradients), expected, {}) << ": " << backend.name;
  });
  return result;
}

}  // namespace troupe::test
