// Finds the files on this machine that a dataset's name and split stand for.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

enum class Split { training, held_out, all };

struct SplitChoice {
  Split role = Split::training;
  std::string config;  // Empty for the dataset's default.
  std::string name;    // Empty for the role's usual one.
  // Held-out rows are sought in the training data, so only a split of their own will do.
  bool is_implied = false;

  std::string split() const { return !name.empty() ? name : role == Split::held_out ? "test" : "train"; }
};

struct DataFiles {
  std::vector<std::filesystem::path> taken;  // There is at least one.
  std::vector<std::string> warnings;
};

// Takes a file, a glob or a folder. Throws InputError if there is no such split, a name is ambiguous, or the
// start of a file shows a format that cannot be read.
DataFiles find_data_files(const std::filesystem::path& path, const SplitChoice& choice);

// Whether a word of the name is test, validation or the like.
bool names_held_out_split(std::string_view name);

// For a dataset that has no configs or splits. Throws InputError if the choice needs one.
DataFiles read_without_splits(const std::string& dataset, std::vector<std::filesystem::path> files,
                              const SplitChoice& choice);

[[noreturn]] void refuse_split(const std::string& dataset, const SplitChoice& choice,
                               const std::vector<std::string>& splits);

// The first few, in quotes.
std::string quoted_choices(const std::vector<std::string>& names);

}  // namespace troupe
