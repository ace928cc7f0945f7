#include "io/weights/decoded_tensors.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "io/weights/mxfp4.hpp"

namespace troupe {

DecodedTensors::DecodedTensors(const TensorFiles& files) : files_(files) {
  formats_.push_back(std::make_unique<Mxfp4>());
  for (const std::unique_ptr<PackedFormat>& format : formats_) {
    for (const PackedFormat::Tensor& tensor : format->find(files)) {
      parts_.insert(tensor.parts.begin(), tensor.parts.end());
      packed_[tensor.info.name] = {tensor, format.get()};
    }
  }
}

std::vector<std::string> DecodedTensors::names() const {
  std::vector<std::string> names = files_.names();
  std::erase_if(names,
                [&](const std::string& name) { return parts_.contains(name) || packed_.contains(name); });
  for (const auto& [name, packed] : packed_) names.push_back(name);
  std::ranges::sort(names);
  return names;
}

bool DecodedTensors::contains(const std::string& name) const {
  return packed_.contains(name) || (files_.contains(name) && !parts_.contains(name));
}

const TensorInfo& DecodedTensors::info(const std::string& name) const {
  return packed_.contains(name) ? packed_.at(name).tensor.info : files_.info(name);
}

void DecodedTensors::read(const std::string& name, const Box& box, View to) const {
  if (!packed_.contains(name)) return files_.read(name, box, to);
  if (box.size() == 0) return;
  const auto& [tensor, format] = packed_.at(name);
  const auto [rows, cols] = tensor.info.whole();
  TROUPE_ASSERT(box.rows.within(rows) == box.rows && box.cols.within(cols) == box.cols);
  TROUPE_ASSERT(to.contiguous() && to.size() == box.size());
  if (to.dtype == DType::f32) return format->decode(files_, tensor, box, to.as<float>());
  std::vector<float> values(box.size());
  format->decode(files_, tensor, box, values.data());
  convert(values.data(), DType::f32, to.data, to.dtype, box.size());
}

}  // namespace troupe
