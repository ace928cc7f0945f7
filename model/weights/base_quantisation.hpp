// Chooses how a command holds its frozen base. A folder that is stored quantised stays as it is. Otherwise
// the flags decide, and where they are silent, what the adapter was trained against.
#pragma once

#include "config/settings.hpp"
#include "model/quantisation_config.hpp"
#include "model/weights/starting_weights.hpp"

namespace troupe {

// A key in the header of an adapter's weights, for the name of its base's scheme.
constexpr const char* base_quantisation_key = "base_quantisation";

// Empty where a flag is not given. The last two count only with load_in_4bit.
struct QuantisationFlags {
  std::optional<bool> load_in_4bit;
  std::optional<bool> load_in_8bit;
  std::optional<std::string> bnb_4bit_quant_type;
  std::optional<bool> use_bnb_nested_quant;

  static QuantisationFlags among(const GivenSettings& given, const Settings& settings);
  // Those that choose this scheme, whatever an adapter says.
  static QuantisationFlags choosing(QuantisationScheme scheme);

  // For a command that has no report on its settings. Throws InputError if a flag would not count.
  void refuse_idle() const;
};

// None without an adapter, or if it does not say.
QuantisationScheme scheme_trained_against(const WeightSources& sources);

// Both throw InputError if the flags contradict each other or the folder.
QuantisationScheme choose_scheme(const ModelConfig& folder, QuantisationScheme trained_against,
                                 const QuantisationFlags& flags);
// The folder's config with that scheme. Modules that a quantised folder's files hold unquantised stay so.
ModelConfig with_base_quantisation(const ModelConfig& folder, const WeightSources& sources,
                                   const QuantisationFlags& flags, bool has_weights = true);

// Each throws InputError if a job without an adapter would have to train quantised weights.
void check_full_training(const Settings& settings);
void check_full_training(const ModelConfig& config);

}  // namespace troupe
