// The quantization_config of a model's config. It is the one place that tells ranks, the planner and the
// generator which frozen weights are packed. A job's flags put one there, as they do in transformers.
#pragma once

#include <set>

#include "model/model_config.hpp"
#include "model/plan/quantisation.hpp"

namespace troupe {

struct QuantisationScheme {
  kernel::Codes codes = kernel::Codes::none;
  bool nested = false;

  bool present() const { return codes != kernel::Codes::none; }
  bool has_4bit_book() const { return codes == kernel::Codes::nf4 || codes == kernel::Codes::fp4; }
  // Unlike MXFP4, these can be made while loading, and are never trained in full.
  bool is_of_bitsandbytes() const { return has_4bit_book() || codes == kernel::Codes::int8; }

  // Such as "nested nf4", or empty. Adapters and checkpoints store these names.
  std::string name() const;
  static std::optional<QuantisationScheme> named(std::string_view name);

  bool operator==(const QuantisationScheme&) const = default;
};

// Both throw InputError for a method that troupe does not read.
QuantisationScheme scheme_of(const ModelConfig& config);
Quantisation quantisation_of(const ModelConfig& config);

// The scheme is one of bitsandbytes'.
ModelConfig with_scheme(const ModelConfig& config, QuantisationScheme scheme);

// What is packed or left as a whole: a linear module, or all experts of a layer.
std::string quantised_module_of(const std::string& tensor, bool is_expert);

// For a folder that is stored quantised. These modules, named by quantised_module_of(), take the place of
// llm_int8_skip_modules.
ModelConfig with_plain_modules(const ModelConfig& config, const std::set<std::string>& modules);

}  // namespace troupe
