#include "model/weights/single_expert_factors.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.hpp"
#include "model/plan/adapter.hpp"
#include "model/weights/stored_names.hpp"

namespace troupe {
namespace {

constexpr std::string_view a_ending = ".lora_A.weight";
constexpr std::string_view b_ending = ".lora_B.weight";

// Where the matrix lies that this tensor is a factor of, if it is one expert's.
std::optional<StackedPlace> place_of_factor(const std::string& tensor) {
  if (!tensor.ends_with(a_ending) && !tensor.ends_with(b_ending)) return std::nullopt;
  return stacked_place_of(peft_name(module_of(module_of(tensor))) + ".weight");
}

// The stored tensors of one stacked factor, by expert and part.
using FactorParts = std::map<std::pair<int64_t, int64_t>, std::string>;

QuantisedFormat::Tensor stack_factor(const TensorFiles& files, const std::string& name, int64_t parts,
                                     const FactorParts& stored) {
  const TensorInfo& first = files.info(stored.begin()->second);
  const int64_t experts = ceil_div(std::ssize(stored), parts);
  QuantisedFormat::Tensor tensor{{.name = name}};
  for (int64_t index = 0; index < experts * parts; ++index) {
    const auto part = stored.find({index / parts, index % parts});
    if (part == stored.end() || first.shape.size() != 2 || first.bytes() == 0 ||
        files.info(part->second).shape != first.shape) {
      throw InputError(
          "the adapter in {} has {}, but no such matrix for {}expert {}; troupe, like PEFT, adapts all of a "
          "block's "
          "experts alike, and gate and up together. Merge this adapter with transformers 4",
          files.folder().string(), first.name, parts == 1 ? "" : "both gate and up of ", index / parts);
    }
    tensor.parts.push_back(part->second);
  }
  const int64_t matrices = experts * parts;
  tensor.info.shape = name.ends_with(a_ending)
                          ? std::vector{matrices * first.shape[0], first.shape[1]}
                          : std::vector{parts * first.shape[0], matrices * first.shape[1]};
  return tensor;
}

void read_below_each_other(const TensorFiles& files, const QuantisedFormat::Tensor& tensor, const Box& box,
                           View values) {
  const int64_t height = files.info(tensor.parts[0]).whole().rows.size();
  for (int64_t part = box.rows.begin / height; part * height < box.rows.end; ++part) {
    const Range rows = box.rows.within(Range{part, part + 1}.scaled(height));
    files.read(tensor.parts[part], {rows.shifted(-part * height), box.cols},
               values.row_range(rows.shifted(-box.rows.begin)));
  }
}

void read_interleaved(const TensorFiles& files, const QuantisedFormat::Tensor& tensor, const Box& box,
                      float* values) {
  const auto [outputs, rank] = files.info(tensor.parts[0]).whole();
  const int64_t parts = tensor.info.shape[0] / outputs.size();
  const int64_t experts = std::ssize(tensor.parts) / parts;
  std::fill_n(values, box.size(), 0.0F);
  // The box's first columns have each of its experts once.
  for (int64_t start = box.cols.begin; start < std::min(box.cols.end, box.cols.begin + experts); ++start) {
    for (int64_t part = 0; part < parts; ++part) {
      const Range rows = box.rows.within(outputs.shifted(part * outputs.size()));
      if (rows.empty()) continue;
      std::vector<float> own(rows.size() * rank.size());
      files.read(tensor.parts[start % experts * parts + part], {rows.shifted(-part * outputs.size()), rank},
                 View::vector(own.data(), DType::f32, std::ssize(own)));
      for (int64_t col = start; col < box.cols.end; col += experts) {
        const int64_t own_col = col / experts - part * rank.size();
        for (int64_t row = rows.begin; rank.contains(own_col) && row < rows.end; ++row) {
          values[(row - box.rows.begin) * box.cols.size() + col - box.cols.begin] =
              own[(row - rows.begin) * rank.size() + own_col];
        }
      }
    }
  }
}

}  // namespace

std::vector<QuantisedFormat::Tensor> SingleExpertFactors::find(const TensorFiles& files) const {
  const std::set<std::string> stacks = stacks_of_single_experts(files);
  std::vector<Tensor> tensors;
  std::map<std::pair<std::string, int64_t>, FactorParts> factors;  // By name and number of parts.
  for (const std::string& name : files.names()) {
    if (const std::optional<StackedPlace> place = place_of_factor(name)) {
      const std::string stacked =
          wrapper_of(place->tensor, stacks) + name.substr(name.size() - a_ending.size());
      factors[{stacked, place->parts}][{place->expert, place->part}] = name;
    } else if (peft_name(name) != name) {
      tensors.push_back({{peft_name(name), files.info(name).dtype, files.info(name).shape}, {name}});
    }
  }
  for (const auto& [key, stored] : factors)
    tensors.push_back(stack_factor(files, key.first, key.second, stored));
  for (const Tensor& tensor : tensors) {
    if (files.contains(tensor.info.name))
      throw InputError("the adapter in {} has both {} and {}; save it again", files.folder().string(),
                       tensor.info.name, tensor.parts[0]);
  }
  return tensors;
}

void SingleExpertFactors::decode(const TensorFiles& files, const Tensor& tensor, const Box& box,
                                 float* values) {
  if (tensor.parts.size() > 1 && tensor.info.name.ends_with(b_ending))
    return read_interleaved(files, tensor, box, values);
  read_below_each_other(files, tensor, box,
                        View::matrix(values, DType::f32, box.rows.size(), box.cols.size()));
}

std::set<std::string> stacks_of_single_experts(const TensorFiles& files) {
  std::set<std::string> stacks;
  for (const std::string& name : files.names()) {
    if (const std::optional<StackedPlace> place = place_of_factor(name)) stacks.insert(place->tensor);
  }
  return stacks;
}

}  // namespace troupe
