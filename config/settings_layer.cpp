#include "config/settings_layer.hpp"

#include "config/setting_value.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

// Equal for all the ways to write one value.
std::string meaning_of(const std::string& name, const GivenValue& value) {
  const Declaration* declaration = find_declaration(name);
  if (declaration == nullptr) return value.text;
  Settings settings;
  read_value(*declaration, value, settings);
  return name == "optim" && settings.moments() == 2 ? "adamw" : declaration->text_in(settings);
}

void agree(SettingsLayer& layer, const std::string& name, const GivenValue& value, std::string_view way_out) {
  const auto [entry, is_new] = layer.values.emplace(name, value);
  const GivenValue& earlier = entry->second;
  if (is_new || meaning_of(name, earlier) == meaning_of(name, value)) return;
  throw InputError("{} is both {} (from {}) and {} (from {}); {}", name.substr(name.rfind(' ') + 1),
                   earlier.text, earlier.origin, value.text, value.origin, way_out);
}

}  // namespace

GivenValue written_as(std::string_view name, GivenValue value) {
  if (value.origin.find(", as ") == std::string::npos) value.origin += fmt::format(", as {}", name);
  return value;
}

std::string source_in(const std::string& origin) {
  std::string source = origin.substr(0, origin.find(", as "));
  const size_t last = source.find_last_not_of("0123456789");
  if (last != std::string::npos && source[last] == ':') source.erase(last);
  return source;
}

const GivenValue* SettingsLayer::find(const std::string& name) const {
  const auto entry = values.find(name);
  return entry == values.end() ? nullptr : &entry->second;
}

bool SettingsLayer::is_on(const std::string& name) const {
  const GivenValue* value = find(name);
  return value != nullptr && parse_truth(value->text) == true;
}

void SettingsLayer::set(const std::string& name, const GivenValue& value) {
  agree(*this, name, value, "drop one");
}

void SettingsLayer::pin(const std::string& name, const GivenValue& value) {
  agree(*this, name, value, "drop one, or make the DeepSpeed value \"auto\"");
  values.emplace(note_name(NoteKind::pinned, name), value);
}

std::optional<GivenValue> SettingsLayer::take(const std::string& name) {
  auto entry = values.extract(name);
  if (!entry || entry.mapped().text.empty()) return std::nullopt;
  return std::move(entry.mapped());
}

void SettingsLayer::ignore(const std::string& name, const std::string& origin) {
  values[note_name(NoteKind::unused, source_in(origin) + "\n" + name)] = {name, origin};
}

void SettingsLayer::say(NoteKind kind, const std::string& sentence) {
  values[note_name(kind, sentence)] = {sentence, ""};
}

void SettingsLayer::lay_over(SettingsLayer lower) {
  // The two switches are one choice.
  for (const auto& [chosen, other] : {std::pair{"bf16", "fp16"}, {"fp16", "bf16"}}) {
    if (is_on(chosen)) lower.values.erase(other);
  }
  if (is_on("pure_bf16")) {
    lower.values.erase("bf16");
    lower.values.erase("fp16");
  }
  for (const auto& [one, other] : {std::pair{"chat_template", "chat_template_path"},
                                   {"generation_batch_size", "steps_per_generation"},
                                   {"train_sampling_strategy", "shuffle_dataset"}}) {
    if (find(one) != nullptr) lower.values.erase(other);
    if (find(other) != nullptr) lower.values.erase(one);
  }
  // The accumulation follows from a global batch.
  if (find("global_batch_size") != nullptr) {
    if (const std::optional<GivenValue> steps = lower.take("gradient_accumulation_steps"))
      ignore("gradient_accumulation_steps (which global_batch_size replaces)", steps->origin);
  }
  refusals.add(lower.refusals);
  values.merge(lower.values);
  fallbacks.merge(lower.fallbacks);
  heard.merge(lower.heard);
}

GivenValue offload_device_for(std::string_view setting, GivenValue named, SettingsLayer& layer) {
  if (named.text != "nvme") return named;
  layer.say(NoteKind::warning,
            fmt::format("{} is nvme (from {}), but troupe offloads to host memory", setting, named.origin));
  return {"cpu", named.origin};
}

}  // namespace troupe
