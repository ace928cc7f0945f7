#include "io/weights/decoded_tensors.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "io/weights/bitsandbytes.hpp"
#include "io/weights/mxfp4.hpp"
#include "io/weights/tensor_names.hpp"

namespace troupe {

void QuantisedFormat::read_codes(const TensorFiles& /*files*/, const Tensor& tensor, Range /*weights*/,
                                 CodedWeights& /*to*/) const {
  throw RunError("{} is not stored as codes", tensor.info.name);
}

DecodedTensors::DecodedTensors(const TensorFiles& files, std::unique_ptr<QuantisedFormat> own_format)
    : files_(files) {
  formats_.push_back(std::make_unique<Mxfp4>());
  formats_.push_back(std::make_unique<Bitsandbytes>());
  if (own_format) formats_.push_back(std::move(own_format));
  for (const std::unique_ptr<QuantisedFormat>& format : formats_) {
    for (const QuantisedFormat::Tensor& tensor : format->find(files)) {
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

const DecodedTensors::Packed* DecodedTensors::find(const std::string& name) const {
  if (packed_.empty()) return nullptr;
  const auto found = packed_.find(packed_.contains(name) ? name : older_name(name));
  return found == packed_.end() ? nullptr : &found->second;
}

bool DecodedTensors::contains(const std::string& name) const {
  return find(name) != nullptr || (files_.contains(name) && !parts_.contains(name));
}

const TensorInfo& DecodedTensors::info(const std::string& name) const {
  const Packed* packed = find(name);
  return packed != nullptr ? packed->tensor.info : files_.info(name);
}

std::string DecodedTensors::scheme_of(const std::string& name) const {
  const Packed* packed = find(name);
  return packed != nullptr ? packed->tensor.scheme : "";
}

void DecodedTensors::read_codes(const std::string& name, Range weights, CodedWeights& to) const {
  const Packed* packed = find(name);
  TROUPE_ASSERT(packed != nullptr && weights.within({0, packed->tensor.info.whole().size()}) == weights);
  packed->format->read_codes(files_, packed->tensor, weights, to);
}

void DecodedTensors::read(const std::string& name, const Box& box, View to) const {
  const Packed* packed = find(name);
  if (packed == nullptr) return files_.read(name, box, to);
  if (box.size() == 0) return;
  const auto& [tensor, format] = *packed;
  const auto [rows, cols] = tensor.info.whole();
  TROUPE_ASSERT(box.rows.within(rows) == box.rows && box.cols.within(cols) == box.cols);
  TROUPE_ASSERT(to.contiguous() && to.size() == box.size());
  if (to.dtype == DType::f32) return format->decode(files_, tensor, box, to.as<float>());
  std::vector<float> values(box.size());
  format->decode(files_, tensor, box, values.data());
  convert(values.data(), DType::f32, to.data, to.dtype, box.size());
}

}  // namespace troupe
