#include "tests/harness/tensors.hpp"

#include <cmath>
#include <numeric>

#include "io/weights/tensor_files.hpp"

namespace troupe::test {
namespace {

double norm_of(const std::vector<float>& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

}  // namespace

Tensors read_tensors(const std::filesystem::path& folder) {
  const TensorFiles files(folder);
  Tensors tensors;
  for (const std::string& name : files.names()) {
    const Box box = files.info(name).whole();
    std::vector<float>& values = tensors[name];
    values.resize(box.size());
    files.read(name, box, View::vector(values.data(), DType::f32, box.size()));
  }
  return tensors;
}

Tensors change_between(const Tensors& before, const Tensors& after, float divisor) {
  Tensors change = before;
  for (auto& [name, values] : change) {
    const std::vector<float>& later = after.at(name);
    for (size_t i = 0; i < values.size(); ++i) values[i] = (values[i] - later.at(i)) / divisor;
  }
  return change;
}

testing::AssertionResult tensors_near(const Tensors& actual, const Tensors& expected, double tolerance) {
  if (actual.size() != expected.size())
    return testing::AssertionFailure() << actual.size() << " tensors, not " << expected.size();
  double largest = 0;
  for (const auto& [name, values] : expected) largest = std::max(largest, norm_of(values));
  if (largest == 0) return testing::AssertionFailure() << "the expected tensors are all zeros";
  for (const auto& [name, difference] : change_between(actual, expected)) {
    const double scale = std::max(norm_of(expected.at(name)), largest / 100);
    if (!(norm_of(difference) <= tolerance * scale))
      return testing::AssertionFailure() << name << " is off by " << norm_of(difference) << " of " << scale;
  }
  return testing::AssertionSuccess();
}

}  // namespace troupe::test
