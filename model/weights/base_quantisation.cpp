#include "model/weights/base_quantisation.hpp"

#include "core/error.hpp"
#include "model/families/families.hpp"

namespace troupe {
namespace {

// `assumed` stands in for the flags that are not given.
QuantisationScheme asked_scheme(const QuantisationFlags& flags, QuantisationScheme assumed) {
  using kernel::Codes;
  if (flags.load_in_4bit == true && flags.load_in_8bit == true)
    throw InputError("load_in_4bit and load_in_8bit are both set; keep one");
  if (flags.load_in_8bit == true) return {Codes::int8};
  if (flags.load_in_4bit != true) {
    const bool is_declined = (assumed.has_4bit_book() ? flags.load_in_4bit : flags.load_in_8bit) == false;
    return assumed.is_of_bitsandbytes() && !is_declined ? assumed : QuantisationScheme{};
  }
  const bool is_fp4 =
      flags.bnb_4bit_quant_type ? flags.bnb_4bit_quant_type == "fp4" : assumed.codes == Codes::fp4;
  return {is_fp4 ? Codes::fp4 : Codes::nf4, flags.use_bnb_nested_quant.value_or(assumed.nested)};
}

// Files that hold nothing quantised are quantised as they load, which MXFP4 cannot be.
ModelConfig fitted_to_files(const ModelConfig& config, const WeightSources& sources) {
  const QuantisationScheme scheme = scheme_of(config);
  const Parameters parameters = parameters_of(make_model(config));
  const StartingWeights weights(config, parameters,
                                {.model = sources.model, .model_files = sources.model_files});
  bool stores_codes = !scheme.is_of_bitsandbytes();
  std::set<std::string> plain;
  for (const Parameter& parameter : parameters.all) {
    if (parameter.optional || !(parameter.is_linear() || parameter.is_experts())) continue;
    for (const Piece& piece : parameter.pieces) {
      if (weights.has_codes(piece.tensor.name, scheme)) {
        stores_codes = true;
      } else {
        plain.insert(quantised_module_of(piece.tensor.name, parameter.is_experts()));
      }
    }
  }
  return stores_codes ? with_plain_modules(config, plain) : config;
}

}  // namespace

QuantisationFlags QuantisationFlags::among(const GivenSettings& given, const Settings& settings) {
  const Settings defaults;
  const auto if_given = [&]<class T>(const char* name, T Settings::*field) {
    const bool is_given = given.contains(name) || settings.*field != defaults.*field;
    return is_given ? std::optional<T>(settings.*field) : std::nullopt;
  };
  return {if_given("load_in_4bit", &Settings::load_in_4bit),
          if_given("load_in_8bit", &Settings::load_in_8bit),
          if_given("bnb_4bit_quant_type", &Settings::bnb_4bit_quant_type),
          if_given("use_bnb_nested_quant", &Settings::use_bnb_nested_quant)};
}

QuantisationFlags QuantisationFlags::choosing(QuantisationScheme scheme) {
  return {scheme.has_4bit_book(), scheme.codes == kernel::Codes::int8,
          scheme.codes == kernel::Codes::fp4 ? "fp4" : "nf4", scheme.nested};
}

void QuantisationFlags::refuse_idle() const {
  if (load_in_4bit == true || (!bnb_4bit_quant_type && !use_bnb_nested_quant)) return;
  throw InputError("{} counts only with load_in_4bit; add that, or leave it out",
                   bnb_4bit_quant_type ? "bnb_4bit_quant_type" : "use_bnb_nested_quant");
}

QuantisationScheme scheme_trained_against(const WeightSources& sources) {
  if (sources.adapter.empty()) return {};
  const std::string name =
      TensorFiles(sources.adapter, sources.adapter_files).metadata(base_quantisation_key);
  if (const std::optional<QuantisationScheme> scheme = QuantisationScheme::named(name)) return *scheme;
  throw InputError("the adapter in {} was trained against a base in '{:.100}', which this troupe cannot make",
                   sources.adapter.string(), name);
}

QuantisationScheme choose_scheme(const ModelConfig& folder, QuantisationScheme trained_against,
                                 const QuantisationFlags& flags) {
  const QuantisationScheme stored = scheme_of(folder);
  const QuantisationScheme asked = asked_scheme(flags, stored.present() ? stored : trained_against);
  if (!stored.present()) return asked;
  if (!asked.present() || asked == stored) return stored;
  throw InputError(
      "{} says that the model is stored in {}, but {} for {}; leave the flags out, or use the unquantised "
      "original",
      folder.source(), stored.name(),
      asked.has_4bit_book() ? "load_in_4bit, bnb_4bit_quant_type and use_bnb_nested_quant ask"
                            : "load_in_8bit asks",
      asked.name());
}

ModelConfig with_base_quantisation(const ModelConfig& folder, const WeightSources& sources,
                                   const QuantisationFlags& flags, bool has_weights) {
  const QuantisationScheme scheme = choose_scheme(folder, scheme_trained_against(sources), flags);
  if (!scheme.present()) return folder;
  const ModelConfig config = scheme_of(folder).present() ? folder : with_scheme(folder, scheme);
  return has_weights ? fitted_to_files(config, sources) : config;
}

void check_full_training(const Settings& settings) {
  if (!settings.load_in_4bit && !settings.load_in_8bit) return;
  throw InputError(
      "{0} freezes the model's weights, so only an adapter can be trained; add use_peft, or leave {0} out",
      settings.load_in_4bit ? "load_in_4bit" : "load_in_8bit");
}

void check_full_training(const ModelConfig& config) {
  const QuantisationScheme scheme = scheme_of(config);
  if (!scheme.is_of_bitsandbytes()) return;
  throw InputError(
      "{} has {} in its quantization_config, so only an adapter can be trained; add use_peft, or use the "
      "unquantised original",
      config.source(), scheme.has_4bit_book() ? "load_in_4bit" : "load_in_8bit");
}

}  // namespace troupe
