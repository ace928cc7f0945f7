#include "model/families/rope_config.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

namespace troupe {
namespace {

constexpr double turn = 2 * std::numbers::pi;

struct Rope {
  ModelConfig options;
  std::string type;
  double theta;

  // As in transformers, rope_scaling replaces rope_parameters, and an inner theta beats an outer one.
  explicit Rope(const ModelConfig& config)
      : options(config.section(config.section("rope_scaling").json().empty() ? "rope_parameters"
                                                                             : "rope_scaling")),
        type(options.text("rope_type", options.text("type", "default"))),
        theta(options.number("rope_theta", config.number("rope_theta", 10000))) {}
};

double original_length(const ModelConfig& config, const Rope& rope) {
  const std::string key = "original_max_position_embeddings";
  if (config.has(key)) return config.number(key);
  return rope.options.has(key) ? rope.options.number(key) : config.number("max_position_embeddings");
}

// Keeps the fraction `kept` of a frequency as it is, and slows the rest by `factor`.
float blend(float frequency, double kept, double factor) {
  kept = std::clamp(kept, 0.0, 1.0);
  return static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

void apply_llama3(const ModelConfig& config, const Rope& rope, RopeFrequencies& frequencies) {
  const double factor = rope.options.number("factor");
  const double low = rope.options.number("low_freq_factor");
  const double high = rope.options.number("high_freq_factor");
  if (high < low) rope.options.refuse("high_freq_factor", "it must be no less than low_freq_factor");
  const double length = original_length(config, rope);
  for (float& frequency : frequencies.values)
    frequency = blend(frequency, (length * frequency / turn - low) / (high - low), factor);
}

double yarn_scale(const ModelConfig& options, double factor) {
  const auto scale = [&](double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; };
  const auto is_set = [&](const char* key) { return options.has(key) && options.json().at(key) != 0; };
  if (options.has("attention_factor")) return options.number("attention_factor");
  if (is_set("mscale") && is_set("mscale_all_dim"))
    return scale(options.number("mscale")) / scale(options.number("mscale_all_dim"));
  return scale(1);
}

void apply_yarn(const ModelConfig& config, const Rope& rope, RopeFrequencies& frequencies) {
  const double length = original_length(config, rope);
  const double factor = rope.options.has("factor") ? rope.options.number("factor")
                                                   : config.number("max_position_embeddings") / length;
  const auto pairs = static_cast<double>(frequencies.values.size());
  // The pair that makes this many turns over the original length.
  const auto pair_turning = [&](double turns) {
    return pairs * std::log(length / (turns * turn)) / std::log(rope.theta);
  };
  double low = pair_turning(rope.options.number("beta_fast", 32));
  double high = pair_turning(rope.options.number("beta_slow", 1));
  if (rope.options.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  const double ramp = high == low ? 0.001 : high - low;
  for (size_t i = 0; i < frequencies.values.size(); ++i) {
    frequencies.values[i] = blend(frequencies.values[i], 1 - (static_cast<double>(i) - low) / ramp, factor);
  }
  frequencies.scale = static_cast<float>(yarn_scale(rope.options, factor));
}

}  // namespace

RopeFrequencies read_rope_frequencies(const ModelConfig& config, int64_t head_size) {
  const Rope rope(config);
  config.require("partial_rotary_factor", "1");
  rope.options.require("partial_rotary_factor", "1");

  RopeFrequencies frequencies;
  for (int64_t i = 0; i < head_size; i += 2) {
    // In f32 as transformers does it, since far positions magnify the last bit.
    frequencies.values.push_back(1.0F / std::pow(static_cast<float>(rope.theta),
                                                 static_cast<float>(i) / static_cast<float>(head_size)));
  }
  if (rope.type == "linear") {
    for (float& frequency : frequencies.values)
      frequency = blend(frequency, 0, rope.options.number("factor"));
  } else if (rope.type == "llama3") {
    apply_llama3(config, rope, frequencies);
  } else if (rope.type == "yarn") {
    apply_yarn(config, rope, frequencies);
  } else if (rope.type != "default") {
    rope.options.refuse(rope.options.has("rope_type") ? "rope_type" : "type",
                        "troupe supports default, linear, llama3 and yarn");
  }
  return frequencies;
}

// Some configs count the scaling in max_position_embeddings, and some do not.
std::optional<int64_t> rope_context(const ModelConfig& config) {
  if (!config.has("max_position_embeddings")) return std::nullopt;
  const Rope rope(config);
  const bool stretches = (rope.type == "yarn" || rope.type == "linear") && rope.options.has("factor");
  const double stretched = stretches ? rope.options.number("factor") * original_length(config, rope) : 0;
  return static_cast<int64_t>(std::min(std::max(config.number("max_position_embeddings"), stretched), 1e15));
}

void spell_rope_both_ways(const ModelConfig& config, Json& json) {
  const Rope rope(config);
  Json scaling = rope.options.json();
  scaling.erase("rope_theta");
  scaling["rope_type"] = rope.type;
  json["rope_theta"] = rope.theta;
  json["rope_scaling"] = rope.type == "default" ? Json() : scaling;
  scaling["rope_theta"] = rope.theta;
  json["rope_parameters"] = scaling;
}

}  // namespace troupe
