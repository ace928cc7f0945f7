#include "model/families/rope_config.hpp"

#include <fmt/core.h>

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

std::vector<float> divided_by(const std::vector<float>& frequencies, const ModelConfig& options,
                              const std::string& key) {
  const std::vector<double> factors = options.numbers(key);
  if (factors.size() != frequencies.size())
    options.refuse(key,
                   fmt::format("it must have {} numbers, one for each rotated pair", frequencies.size()));
  std::vector<float> divided(factors.size());
  std::ranges::transform(frequencies, factors, divided.begin(),
                         [](float frequency, double factor) { return blend(frequency, 0, factor); });
  return divided;
}

void apply_longrope(const ModelConfig& config, const Rope& rope, RopeFrequencies& frequencies) {
  const double length = original_length(config, rope);
  const double factor = rope.options.has("factor") ? rope.options.number("factor")
                                                   : config.number("max_position_embeddings") / length;
  const double scale = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(length));
  frequencies = {.values = divided_by(frequencies.values, rope.options, "short_factor"),
                 .scale = static_cast<float>(rope.options.number("attention_factor", scale)),
                 .long_values = divided_by(frequencies.values, rope.options, "long_factor"),
                 .longest_short_row = static_cast<int64_t>(std::clamp(length, 1.0, 1e15))};
}

// The elements of a head that turn.
int64_t rotated_size(const ModelConfig& config, const Rope& rope, int64_t head_size) {
  const std::string key = "partial_rotary_factor";
  const ModelConfig& holder = rope.options.has(key) ? rope.options : config;
  const double share = holder.number(key, 1);
  const auto size = static_cast<int64_t>(static_cast<double>(head_size) * std::min(share, 1.0));
  if (share > 1 || size < 2 || (size % 2 != 0 && rope.type != "proportional"))
    holder.refuse(key, fmt::format("it must leave an even part of a head's {} elements", head_size));
  return size;
}

}  // namespace

RopeFrequencies read_rope_frequencies(const ModelConfig& config, int64_t head_size, Rotation rotation) {
  const Rope rope(config);
  const bool is_proportional = rope.type == "proportional";
  if (rotation == Rotation::whole_head && !is_proportional) {
    config.require("partial_rotary_factor", "1");
    rope.options.require("partial_rotary_factor", "1");
  }
  const int64_t rotated = rotated_size(config, rope, head_size);

  // Proportional RoPE pairs across the whole head, and leaves the last pairs at rest.
  const int64_t paired = is_proportional ? head_size : rotated;
  RopeFrequencies frequencies{std::vector<float>(paired / 2)};
  for (int64_t pair = 0; pair < rotated / 2; ++pair) {
    // In f32 as transformers does it, since far positions magnify the last bit.
    frequencies.values[pair] = 1.0F / std::pow(static_cast<float>(rope.theta),
                                               static_cast<float>(2 * pair) / static_cast<float>(paired));
  }
  if (rope.type == "linear" || is_proportional) {
    const double factor = rope.options.number("factor", is_proportional ? std::optional(1.0) : std::nullopt);
    for (float& frequency : frequencies.values) frequency = blend(frequency, 0, factor);
  } else if (rope.type == "longrope") {
    apply_longrope(config, rope, frequencies);
  } else if (rope.type == "llama3") {
    apply_llama3(config, rope, frequencies);
  } else if (rope.type == "yarn") {
    apply_yarn(config, rope, frequencies);
  } else if (rope.type != "default") {
    rope.options.refuse(rope.options.has("rope_type") ? "rope_type" : "type",
                        "troupe supports default, linear, llama3, yarn, longrope and proportional");
  }
  return frequencies;
}

RopeFrequencies read_rope_of_kind(const ModelConfig& config, int64_t head_size, const std::string& kind,
                                  const std::string& theta_key, bool scaled) {
  const ModelConfig kinds = config.section("rope_parameters");
  if (kinds.has("rope_type") || kinds.has("rope_theta"))
    config.refuse("rope_parameters",
                  "this model needs them by kind of layer, under full_attention and sliding_attention");
  ModelConfig options = kinds.section(kind);
  if (scaled) options = options.with(config.section("rope_scaling").json());
  return read_rope_frequencies(config.with({{"rope_parameters", options.json()},
                                            {"rope_scaling", nullptr},
                                            {"rope_theta", config.number(theta_key)}}),
                               head_size);
}

// Some configs count the scaling in max_position_embeddings, and some do not.
double stretched_context(const ModelConfig& config) {
  const Rope rope(config);
  const bool stretches = (rope.type == "yarn" || rope.type == "linear") && rope.options.has("factor");
  return stretches ? rope.options.number("factor") * original_length(config, rope) : 0;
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
