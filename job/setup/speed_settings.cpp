#include "job/setup/speed_settings.hpp"

#include "config/setting_value.hpp"

namespace troupe {

// Each is taken if it fits beside those before it, which gain more.
GivenSettings speed_settings_for(const Model& model, const Settings& settings, const Workload& workload,
                                 int64_t spare) {
  const int64_t needed = largest_memory(model, settings, workload).on_device();
  Settings faster = settings;
  GivenSettings taken;
  const auto take_if_it_fits = [&](const std::string& name, const std::string& text) {
    const GivenValue value{text, "the GPU's spare memory"};
    Settings tried = faster;
    read_value(*find_declaration(name), value, tried);
    if (largest_memory(model, tried, workload).on_device() - needed > spare / 4 * 3) return false;
    faster = tried;
    taken[name] = value;
    return true;
  };
  if (!settings.keep_activations && !settings.gradient_checkpointing)
    take_if_it_fits("keep_activations", "true");
  // Under full_determinism, no bit may depend on what else is using the GPU.
  if (!settings.head_chunk_size && !settings.full_determinism && !take_if_it_fits("head_chunk_size", "4096"))
    take_if_it_fits("head_chunk_size", "2048");
  return taken;
}

}  // namespace troupe
