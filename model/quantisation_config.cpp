#include "model/quantisation_config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "model/plan/adapter.hpp"
#include "model/weights/module_pattern.hpp"

namespace troupe {
namespace {

using kernel::Codes;

constexpr const char* quantisation_key = "quantization_config";
constexpr const char* skipped_modules_key = "llm_int8_skip_modules";
constexpr const char* plain_modules_key = "plain_modules";  // troupe's own, and in no file.

constexpr std::array<std::pair<std::string_view, QuantisationScheme>, 7> scheme_names{
    {{"", {}},
     {"nf4", {Codes::nf4}},
     {"nested nf4", {Codes::nf4, true}},
     {"fp4", {Codes::fp4}},
     {"nested fp4", {Codes::fp4, true}},
     {"int8", {Codes::int8}},
     {"mxfp4", {Codes::mxfp4}}}};

// As in transformers, an entry is the end of a module's name, or a regular expression for its start.
class SkippedModules {
 public:
  explicit SkippedModules(ModelConfig section) : section_(std::move(section)) {
    if (section_.has(plain_modules_key)) {
      for (std::string& module : section_.texts(plain_modules_key)) exact_.insert(std::move(module));
      return;
    }
    entries_ = section_.texts(skipped_modules_key);
    if (entries_.empty()) return;
    try {
      starts_.emplace(fmt::format("(?:{}).*", fmt::join(entries_, "|")));
    } catch (const InputError&) {
      refuse();
    }
  }

  bool contains(const std::string& module) const {
    if (!starts_) return exact_.contains(module);
    try {
      return std::ranges::any_of(entries_, [&](const std::string& end) { return module.ends_with(end); }) ||
             starts_->matches(module);
    } catch (const InputError&) {
      refuse();
    }
  }

 private:
  [[noreturn]] void refuse() const {
    section_.refuse(skipped_modules_key, "troupe cannot use these as regular expressions; list the modules");
  }

  ModelConfig section_;
  std::set<std::string> exact_;
  std::vector<std::string> entries_;
  std::optional<ModulePattern> starts_;
};

}  // namespace

std::string QuantisationScheme::name() const {
  const auto* const found =
      std::ranges::find_if(scheme_names, [&](const auto& entry) { return entry.second == *this; });
  TROUPE_ASSERT(found != scheme_names.end());
  return std::string(found->first);
}

std::optional<QuantisationScheme> QuantisationScheme::named(std::string_view name) {
  for (const auto& [known, scheme] : scheme_names) {
    if (known == name) return scheme;
  }
  return std::nullopt;
}

// Early versions of transformers wrote no quant_method.
QuantisationScheme scheme_of(const ModelConfig& config) {
  if (!config.has(quantisation_key)) return {};
  const ModelConfig section = config.section(quantisation_key);
  const bool in_4_bits = section.flag("load_in_4bit", false);
  const bool in_8_bits = section.flag("load_in_8bit", false);
  const std::string method = section.text("quant_method", in_4_bits || in_8_bits ? "bitsandbytes" : "");
  if (method == "mxfp4" && config.text("model_type") == "gpt_oss") return {Codes::mxfp4};
  if (method != "bitsandbytes") {
    section.refuse("quant_method",
                   "troupe reads only bitsandbytes, and gpt-oss's mxfp4; use the unquantised original, with "
                   "load_in_4bit to save memory");
  }
  if (in_4_bits == in_8_bits) section.refuse("load_in_4bit", "either it or load_in_8bit must be true");
  if (in_8_bits) return {Codes::int8};
  const std::string type = section.text("bnb_4bit_quant_type", "fp4");
  if (type != "nf4" && type != "fp4") section.refuse("bnb_4bit_quant_type", "troupe reads nf4 and fp4");
  return {type == "nf4" ? Codes::nf4 : Codes::fp4, section.flag("bnb_4bit_use_double_quant", false)};
}

// A tensor with the adapter's prefix is the adapter's, even in a job that trains nothing.
Quantisation quantisation_of(const ModelConfig& config) {
  const QuantisationScheme scheme = scheme_of(config);
  if (!scheme.present()) return {};
  const auto skipped = std::make_shared<const SkippedModules>(config.section(quantisation_key));
  return {scheme.codes, scheme.nested, [scheme, skipped](const std::string& tensor, bool is_expert) {
            return (is_expert || scheme.is_of_bitsandbytes()) && !tensor.starts_with(adapter_prefix) &&
                   !skipped->contains(quantised_module_of(tensor, is_expert));
          }};
}

ModelConfig with_scheme(const ModelConfig& config, QuantisationScheme scheme) {
  TROUPE_ASSERT(scheme.is_of_bitsandbytes());
  const Json section{{"quant_method", "bitsandbytes"},
                     {"load_in_4bit", scheme.has_4bit_book()},
                     {"load_in_8bit", !scheme.has_4bit_book()},
                     {"bnb_4bit_quant_type", scheme.codes == Codes::nf4 ? "nf4" : "fp4"},
                     {"bnb_4bit_use_double_quant", scheme.nested}};
  return config.with({{quantisation_key, section}});
}

std::string quantised_module_of(const std::string& tensor, bool is_expert) {
  constexpr std::string_view experts = ".experts";
  const size_t start = is_expert ? tensor.rfind(experts) : std::string::npos;
  return tensor.substr(0, start == std::string::npos ? tensor.rfind('.') : start + experts.size());
}

ModelConfig with_plain_modules(const ModelConfig& config, const std::set<std::string>& modules) {
  Json section = config.section(quantisation_key).json();
  section[plain_modules_key] = modules;
  return config.with({{quantisation_key, section}});
}

}  // namespace troupe
