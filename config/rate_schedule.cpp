#include "config/rate_schedule.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "config/number.hpp"
#include "config/yaml_settings.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

// The fraction of the peak rate, by the number of updates so far or by progress from 0 to 1.
using Curve = std::function<double(double)>;

// lr_scheduler_kwargs. A schedule takes the ones it knows, and any that remain are refused.
class Options {
 public:
  explicit Options(const Settings& settings)
      : schedule_(settings.lr_scheduler_type),
        given_(read_yaml_map(settings.lr_scheduler_kwargs, "lr_scheduler_kwargs")) {}

  std::optional<std::string> text(const char* name) {
    known_.emplace_back(name);
    const auto entry = given_.extract(name);
    return entry ? std::optional(entry.mapped().text) : std::nullopt;
  }

  std::optional<double> number(const char* name) {
    const std::optional<std::string> given = text(name);
    if (!given) return std::nullopt;
    const std::optional<double> value = parse_number(*given);
    if (!value || *value < 0)
      throw InputError("{} in lr_scheduler_kwargs is '{}'; it takes a number no less than 0", name, *given);
    return value;
  }

  void refuse_the_rest() const {
    if (given_.empty()) return;
    throw InputError("lr_scheduler_kwargs has {}, but the {} schedule takes {}", given_.begin()->first,
                     schedule_,
                     known_.empty() ? "no options" : fmt::format("only {}", fmt::join(known_, ", ")));
  }

 private:
  std::string schedule_;
  GivenSettings given_;
  std::vector<std::string_view> known_;
};

double cosine(double turns) { return 0.5 * (1 + std::cos(2 * std::numbers::pi * turns)); }

// Falls from 1 to 0.
Curve fall(Options& options, const char* name, const char* fallback, double cycles) {
  const std::string shape = options.text(name).value_or(fallback);
  if (shape == "linear") return [](double progress) { return 1 - progress; };
  if (shape == "cosine") return [=](double progress) { return cosine(cycles * progress); };
  if (shape == "1-sqrt") return [](double progress) { return 1 - std::sqrt(progress); };
  throw InputError("{} in lr_scheduler_kwargs is '{}'; it takes linear, cosine or 1-sqrt", name, shape);
}

Curve warmup_stable_decay(Options& options, double warmup, double steps) {
  const std::optional<double> given_decay = options.number("num_decay_steps");
  if (!given_decay)
    throw InputError("the warmup_stable_decay schedule needs num_decay_steps in lr_scheduler_kwargs");
  const double decay = *given_decay;
  const double decay_start = warmup + options.number("num_stable_steps").value_or(steps - warmup - decay);
  const double floor = options.number("min_lr_ratio").value_or(0);
  const Curve rise_reversed = fall(options, "warmup_type", "linear", 0.5);
  const Curve decline = fall(options, "decay_type", "cosine", options.number("num_cycles").value_or(0.5));
  return [=](double step) {
    if (step < warmup) return floor + (1 - floor) * rise_reversed(1 - step / warmup);
    if (step < decay_start) return 1.0;
    if (step < decay_start + decay)
      return floor + (1 - floor) * decline((step - decay_start) / std::max(1.0, decay));
    return floor;
  };
}

double minimum_rate_fraction(Options& options, double peak) {
  const std::optional<double> rate = options.number("min_lr");
  const std::optional<double> fraction = options.number("min_lr_rate");
  if (rate.has_value() == fraction.has_value()) {
    throw InputError(
        "the cosine_with_min_lr schedule needs either min_lr or min_lr_rate in lr_scheduler_kwargs");
  }
  if (fraction) return *fraction;
  return peak > 0 ? *rate / peak : 0;
}

// What follows a linear warm-up, by the number of updates since its end.
Curve after_warmup(const Settings& settings, Options& options, double warmup, double steps) {
  const std::string& type = settings.lr_scheduler_type;
  const double span = std::max(1.0, steps - warmup);
  if (type == "linear") return [=](double step) { return std::max(0.0, 1 - step / span); };
  if (type == "cosine" || type == "cosine_with_min_lr") {
    const double cycles = options.number("num_cycles").value_or(0.5);
    const double floor = type == "cosine" ? 0 : minimum_rate_fraction(options, settings.learning_rate);
    return [=](double step) { return floor + (1 - floor) * cosine(cycles * (step / span)); };
  }
  if (type == "cosine_with_restarts") {
    const double cycles = options.number("num_cycles").value_or(1);
    return [=](double step) { return step >= span ? 0 : cosine(std::fmod(cycles * (step / span), 1) / 2); };
  }
  if (type == "polynomial") {
    const double end = options.number("lr_end").value_or(1e-7);
    const double power = options.number("power").value_or(1);
    if (end >= settings.learning_rate) {
      throw InputError(
          "the polynomial schedule's lr_end {} must be below learning_rate {}; lower it in "
          "lr_scheduler_kwargs",
          end, settings.learning_rate);
    }
    const double floor = end / settings.learning_rate;
    return [=](double step) { return floor + (1 - floor) * std::pow(std::max(0.0, 1 - step / span), power); };
  }
  if (type == "inverse_sqrt") {
    const double timescale = options.number("timescale").value_or(warmup > 0 ? warmup : 10000);
    if (timescale == 0) throw InputError("timescale in lr_scheduler_kwargs is 0; it takes a number above 0");
    return [=](double step) { return std::sqrt(timescale / (step + timescale)); };
  }
  TROUPE_ASSERT(type == "constant" || type == "constant_with_warmup");
  return [](double) { return 1.0; };
}

Curve curve_for(const Settings& settings, Options& options, double warmup, double steps) {
  if (settings.lr_scheduler_type == "warmup_stable_decay") return warmup_stable_decay(options, warmup, steps);
  if (settings.lr_scheduler_type == "constant") warmup = 0;
  const Curve rest = after_warmup(settings, options, warmup, steps);
  return [=](double step) { return step < warmup ? step / warmup : rest(step - warmup); };
}

// DeepSpeed steps its scheduler only after an update, from an index of -1. So two updates take the lowest
// rate.
RateSchedule deepspeed_schedule(const Settings& settings, Options& options, double warmup, double steps) {
  const std::string& type = settings.lr_scheduler_type;
  const bool is_cosine = type == "WarmupCosineLR";
  const double peak = settings.learning_rate;
  const double low = is_cosine ? peak * options.number("warmup_min_ratio").value_or(0)
                               : options.number("warmup_min_lr").value_or(0);
  const std::string ramp = options.text("warmup_type").value_or("log");
  if (ramp != "log" && ramp != "linear")
    throw InputError("warmup_type of the {} schedule is '{}'; it takes log or linear", type, ramp);
  warmup = std::max(2.0, warmup);
  if (type != "WarmupLR") steps = options.number("total_num_steps").value_or(steps);
  const double span = std::max(1.0, steps - warmup);

  Curve after = [=](double) { return peak; };
  if (type == "WarmupDecayLR")
    after = [=](double index) { return low + (peak - low) * std::max(0.0, (steps - index) / span); };
  if (is_cosine) {
    after = [=, floor = options.number("cos_min_ratio").value_or(1e-4)](double index) {
      return peak * (floor + (1 - floor) * cosine(std::min(1.0, (index - warmup + 1) / span) / 2));
    };
  }
  return [=](int64_t updates) {
    const auto index = static_cast<double>(updates - 1);
    if (index < 0) return is_cosine ? 0 : low;
    if (index >= warmup) return after(index);
    return low + (peak - low) * (ramp == "log" ? std::log(index + 1) / std::log(warmup) : index / warmup);
  };
}

RateSchedule transformers_schedule(const Settings& settings, Options& options, double warmup, double steps) {
  return [curve = curve_for(settings, options, warmup, steps), peak = settings.learning_rate](
             int64_t updates) { return peak * curve(static_cast<double>(updates)); };
}

}  // namespace

bool has_deepspeed_schedule(const Settings& settings) {
  return settings.lr_scheduler_type.starts_with("Warmup");
}

RateSchedule make_rate_schedule(const Settings& settings, int64_t warmup_steps, int64_t steps) {
  Options options(settings);
  const auto make = has_deepspeed_schedule(settings) ? deepspeed_schedule : transformers_schedule;
  RateSchedule schedule =
      make(settings, options, static_cast<double>(warmup_steps), static_cast<double>(steps));
  options.refuse_the_rest();
  return schedule;
}

}  // namespace troupe
