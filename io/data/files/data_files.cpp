#include "io/data/files/data_files.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "core/error.hpp"
#include "core/letter_case.hpp"
#include "io/data/files/byte_source.hpp"
#include "io/data/files/foreign_formats.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// Hidden files, what Windows and Excel leave behind, and the descriptions that come with a published dataset.
bool holds_no_rows(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name.starts_with("README") || name.starts_with("LICENSE") ||
         name.ends_with(".md") || name == "dataset_info.json" || name == "dataset_infos.json" ||
         name.starts_with("~$") || name == "Thumbs.db" || name == "desktop.ini" ||
         name.ends_with(":Zone.Identifier");
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    // A broken link stays in the list, to be refused by name.
    std::error_code ignored;
    if (!entry->is_directory(ignored) && !holds_no_rows(entry->path())) files.push_back(entry->path());
  }
  if (error) throw InputError("cannot list {}: {}", folder.string(), error.message());
  if (files.empty()) {
    throw InputError(
        "{} holds no data files, and subfolders are not searched; name a data file or its folder",
        folder.string());
  }
  std::sort(files.begin(), files.end());
  for (const fs::path& file : files) {
    if (std::binary_search(files.begin(), files.end(), fs::path(file.string() + ".gz")))
      throw InputError("{} is there both packed and unpacked, so its rows would count twice; move one away",
                       file.string());
  }
  return files;
}

bool resembles_hub_name(const fs::path& path) {
  const std::string name = path.string();
  constexpr std::array extensions{".json", ".csv", ".tsv", ".txt", ".gz", ".parquet"};
  return !name.empty() && path.is_relative() && !name.starts_with('.') &&
         std::count(name.begin(), name.end(), '/') <= 1 &&
         std::ranges::none_of(extensions,
                              [&](const char* part) { return name.find(part) != std::string::npos; });
}

void check_is_file(const fs::path& path) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (type == fs::file_type::not_found) {
    throw InputError("the dataset {} does not exist; {}", path.string(),
                     resembles_hub_name(path)
                         ? "hub datasets are not downloaded, so save one as JSON Lines and name that file"
                         : "name a data file or a folder of them");
  }
  if (error) throw InputError("cannot open {}: {}", path.string(), error.message());
  if (type != fs::file_type::regular)
    throw InputError("{} is a pipe or a device; write its rows to a file and name that", path.string());
}

// testData and testset have the word too.
bool has_word(std::string_view name, std::initializer_list<std::string_view> words) {
  std::string spaced = " ";
  for (const char letter : name) {
    if (letter >= 'A' && letter <= 'Z' && spaced.back() >= 'a' && spaced.back() <= 'z') spaced += ' ';
    spaced += std::string_view("-._0123456789()").find(letter) == std::string_view::npos ? letter : ' ';
  }
  spaced = lower_case(spaced) + " ";
  return std::ranges::any_of(words, [&](std::string_view word) {
    return std::ranges::any_of(std::array{"", "set", "data"}, [&](const char* ending) {
      return spaced.find(fmt::format(" {}{} ", word, ending)) != std::string::npos;
    });
  });
}

bool is_for_training(const fs::path& file) {
  return has_word(file.filename().string(), {"train", "training"});
}
bool is_for_test(const fs::path& file) {
  return has_word(file.filename().string(), {"test", "testing", "eval", "evaluation"});
}
bool is_held_out(const fs::path& file) { return names_held_out_split(file.filename().string()); }

DataFiles choose_split(const fs::path& folder, std::vector<fs::path> files, Split split) {
  if (split == Split::all || std::ranges::none_of(files, is_held_out)) return {std::move(files)};
  const bool has_training = std::ranges::any_of(files, is_for_training);
  const bool has_test = std::ranges::any_of(files, is_for_test);
  DataFiles chosen;
  for (fs::path& file : files) {
    if (is_for_training(file) && is_held_out(file))
      throw InputError(
          "{} is named both for training and for holding out; rename it, or name the file itself",
          file.string());
    const bool is_taken = split == Split::training
                              ? !is_held_out(file)
                              : !has_training || (has_test ? is_for_test(file) : is_held_out(file));
    (is_taken ? chosen.taken : chosen.passed_over).push_back(std::move(file));
  }
  if (chosen.taken.empty()) {
    throw InputError(
        "{} has only files that are named as held out, such as {}; to train on one, name the file itself",
        folder.string(), chosen.passed_over[0].filename().string());
  }
  return chosen;
}

}  // namespace

bool names_held_out_split(std::string_view name) {
  return has_word(name, {"test", "testing", "eval", "evaluation", "validation", "valid", "val", "dev",
                         "holdout", "heldout"});
}

DataFiles find_data_files(const fs::path& path, Split split) {
  std::error_code ignored;
  DataFiles files =
      fs::is_directory(path, ignored) ? choose_split(path, list_folder(path), split) : DataFiles{{path}};
  for (const fs::path& file : files.taken) {
    check_is_file(file);
    refuse_foreign_format(file, ByteSource(file).next_block());
  }
  return files;
}

}  // namespace troupe
