// The weights that a job starts from, open and fingerprinted for as long as it runs. Ranks read them through
// these descriptors, so the files may be moved, replaced or removed. Only writing into one can change them.
#pragma once

#include "model/weights/starting_weights.hpp"

namespace troupe {

class HeldWeights {
 public:
  using Progress = std::function<void(int64_t bytes_done, int64_t bytes_total)>;

  // Puts the descriptors into `sources`. Throws InputError.
  explicit HeldWeights(WeightSources& sources);

  // Reads every value. It comes before the members below.
  void take_fingerprints(const Progress& on_progress);

  const std::string& model_fingerprint() const { return fingerprints_.first; }
  const std::string& adapter_fingerprint() const { return fingerprints_.second; }  // Empty without one.

  // Both throw RunError if a value has changed. The second reads them only if a file has been written to.
  void check_values();
  void check_if_written();

 private:
  std::string stamp() const;
  std::pair<std::string, std::string> fingerprints(const Progress& on_progress) const;

  const std::filesystem::path folder_;
  TensorFiles model_;
  std::optional<TensorFiles> adapter_;
  std::string stamp_;
  std::pair<std::string, std::string> fingerprints_;
};

}  // namespace troupe
