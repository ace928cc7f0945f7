#include "config/data_sets.hpp"

#include <algorithm>
#include <filesystem>

#include "config/compat/mixture.hpp"
#include "config/setting_value.hpp"
#include "core/letter_case.hpp"

namespace troupe {
namespace {

bool is_list_of_names(const std::string& text) {
  return text == "[]" || ((text.starts_with("[\"") || text.starts_with("['")) && text.ends_with(']'));
}

Mixture mixture_in(const Settings& settings) {
  return read_mixture("dataset_mixture", {settings.dataset_mixture, "the job"}, as_named);
}

bool is_same_name(const std::string& one, const std::string& other) {
  return std::filesystem::absolute(one + "/").lexically_normal() ==
         std::filesystem::absolute(other + "/").lexically_normal();
}

// dataset_config and dataset_revision belong to the training set, if that is a dataset which has such things.
DataSet named_held_out_set(const Settings& settings) {
  DataSet set{.names = data_names_in(settings.eval_dataset_name), .split = settings.dataset_test_split};
  const std::vector<std::string> trained = data_names_in(settings.dataset_name);
  if (std::ranges::equal(trained, set.names, is_same_name) ||
      std::ranges::all_of(trained, names_data_files)) {
    set.config = settings.dataset_config;
    set.revision = settings.dataset_revision;
  }
  return set;
}

}  // namespace

std::vector<std::string> data_names_in(const std::string& text) {
  if (text.empty()) return {};
  return is_list_of_names(text) ? items_of("the list of datasets", {text, "the job"}) : std::vector{text};
}

std::string data_names_text(const std::vector<std::string>& names) {
  if (names.empty()) return "";
  return names.size() == 1 && !is_list_of_names(names[0]) ? names[0] : list_text(names);
}

bool names_data_files(const std::string& name) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(words_of(".jsonl .ndjson .json .csv .tsv .txt .parquet .arrow .gz"),
                             [&](std::string_view ending) { return lower.ends_with(ending); });
}

std::vector<DataSet> training_sets(const Settings& settings) {
  if (!settings.dataset_mixture.empty()) return mixture_in(settings).sets;
  if (settings.dataset_name.empty()) return {};
  return {DataSet{.names = data_names_in(settings.dataset_name),
                  .config = settings.dataset_config,
                  .split = settings.dataset_train_split,
                  .revision = settings.dataset_revision}};
}

bool asks_for_evaluations(const Settings& settings) {
  return (!settings.eval_strategy.empty() && settings.eval_strategy != "no") ||
         settings.eval_on_start == true;
}

std::vector<DataSet> held_out_sets(const Settings& settings) {
  if (!settings.eval_dataset_name.empty()) return {named_held_out_set(settings)};
  if (settings.eval_split > 0 || !asks_for_evaluations(settings)) return {};
  std::vector<DataSet> sets;
  for (DataSet set : training_sets(settings)) {
    set.split = settings.dataset_test_split;
    set.weight = 1;
    if (std::ranges::count(sets, set) == 0) sets.push_back(std::move(set));
  }
  return sets;
}

int64_t mixture_seed(const Settings& settings) {
  return settings.dataset_mixture.empty() ? 0 : mixture_in(settings).seed;
}

}  // namespace troupe
