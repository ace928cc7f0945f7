// Which datasets a job's settings name, whether as dataset_name or as a mixture. It touches no file.
#pragma once

#include "config/settings.hpp"

namespace troupe {

struct DataSet {
  std::vector<std::string> names;  // Files, folders and globs, or one name on the hub.
  std::string config;              // Empty for the dataset's default.
  std::string split;
  std::string revision = "main";
  std::vector<std::string> columns;  // The only ones to read. Empty for all.
  double weight = 1;                 // The share of the set's rows that is taken.

  bool operator==(const DataSet&) const = default;
};

// The paths in the value of dataset_name or eval_dataset_name: a JSON array, or else one path, whatever
// commas and brackets it has. Throws InputError.
std::vector<std::string> data_names_in(const std::string& text);

// The inverse of data_names_in.
std::string data_names_text(const std::vector<std::string>& names);

// Whether a name ends as a data file's does. Other names are folders, or datasets on the hub.
bool names_data_files(const std::string& name);

// By eval_strategy or eval_on_start.
bool asks_for_evaluations(const Settings& settings);

// Those of dataset_mixture, or else the one of dataset_name. None if neither is given. Throws InputError.
std::vector<DataSet> training_sets(const Settings& settings);

// The one of eval_dataset_name. Without that and eval_split, a job that asks for evaluations gets the
// dataset_test_split of its training sets.
std::vector<DataSet> held_out_sets(const Settings& settings);

// Seeds the choice of a mixture's rows.
int64_t mixture_seed(const Settings& settings);

}  // namespace troupe
