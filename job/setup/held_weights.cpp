#include "job/setup/held_weights.hpp"

#include "core/error.hpp"

namespace troupe {

HeldWeights::HeldWeights(WeightSources& sources) : folder_(sources.model), model_(sources.model) {
  sources.model_files = model_.held();
  if (!sources.adapter.empty()) sources.adapter_files = adapter_.emplace(sources.adapter).held();
}

void HeldWeights::take_fingerprints(const Progress& on_progress) {
  stamp_ = stamp();
  fingerprints_ = fingerprints(on_progress);
}

void HeldWeights::check_values() {
  try {
    stamp_ = stamp();
    if (fingerprints({}) == fingerprints_) return;
  } catch (const RunError&) {  // NOLINT(bugprone-empty-catch)
    // A file that was cut short has changed too.
  }
  throw RunError("the weights of {}{} have changed since the job began; put them back, and resume it",
                 folder_.string(), adapter_ ? " or of the adapter" : "");
}

void HeldWeights::check_if_written() {
  if (stamp() != stamp_) check_values();
}

std::string HeldWeights::stamp() const { return model_.stamp() + (adapter_ ? adapter_->stamp() : ""); }

std::pair<std::string, std::string> HeldWeights::fingerprints(const Progress& on_progress) const {
  return {fingerprint_of(model_, on_progress), adapter_ ? fingerprint_of(*adapter_) : ""};
}

}  // namespace troupe
