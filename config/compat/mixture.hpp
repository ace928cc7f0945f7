// Reads a mixture of datasets as alignment-handbook or TRL writes it, and writes it in one form.
#pragma once

#include "config/config_locator.hpp"
#include "config/data_sets.hpp"

namespace troupe {

struct Mixture {
  std::vector<DataSet> sets;
  int64_t seed = 0;

  // These become settings of their own, and are no part of text().
  std::optional<GivenValue> test_split_size;
  std::optional<GivenValue> test_split;

  // The value of the setting dataset_mixture: JSON on one line, which read_mixture takes.
  std::string text() const;
};

// For dataset_mixture and datasets: a list of sets, or a map with that list as `datasets`, or a JSON file of
// such a map. Throws InputError.
Mixture read_mixture(const std::string& name, const GivenValue& given, const ConfigLocator& locate);

// For dataset_mixer, a map from names to weights, with its dataset_splits and dataset_configs. Throws
// InputError.
Mixture read_mixer(const GivenValue& mixer, const std::optional<GivenValue>& splits,
                   const std::optional<GivenValue>& configs, const ConfigLocator& locate);

}  // namespace troupe
