#include "io/weights/tensor_gaps.hpp"

#include <cmath>

namespace troupe {
namespace {

std::vector<float> read_box(const TensorFiles* files, const std::string& name, const Box& box) {
  std::vector<float> values(box.size());
  if (files != nullptr) files->read(name, box, View::vector(values.data(), DType::f32, box.size()));
  return values;
}

double squared(double value) { return value * value; }

}  // namespace

std::vector<TensorGap> measure_gaps(const std::vector<TensorInfo>& tensors,
                                    const std::filesystem::path& actual,
                                    const std::filesystem::path& expected,
                                    const std::optional<std::filesystem::path>& origin) {
  const TensorFiles actual_files(actual);
  const TensorFiles expected_files(expected);
  const std::unique_ptr<TensorFiles> origin_files = origin ? std::make_unique<TensorFiles>(*origin) : nullptr;
  std::vector<TensorGap> gaps;
  for (const TensorInfo& tensor : tensors) {
    TensorGap sums;
    for (const Box& box : row_blocks(tensor)) {
      const std::vector<float> got = read_box(&actual_files, tensor.name, box);
      const std::vector<float> wanted = read_box(&expected_files, tensor.name, box);
      const std::vector<float> start = read_box(origin_files.get(), tensor.name, box);
      for (size_t i = 0; i < got.size(); ++i) {
        sums.distance += squared(double{got[i]} - wanted[i]);
        sums.size += squared(double{wanted[i]} - start[i]);
        sums.magnitude += squared(wanted[i]);
      }
    }
    gaps.push_back({tensor.name, std::sqrt(sums.distance), std::sqrt(sums.size), std::sqrt(sums.magnitude)});
  }
  return gaps;
}

}  // namespace troupe
