#include "io/data/files/data_files.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "core/error.hpp"
#include "core/letter_case.hpp"
#include "io/data/files/byte_source.hpp"
#include "io/data/files/columnar_rows.hpp"
#include "io/data/files/dataset_layout.hpp"
#include "io/data/files/foreign_formats.hpp"
#include "io/input_file.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// Hidden files, what Windows, Excel and Spark leave behind, and the descriptions that come with a published
// dataset.
bool holds_no_rows(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name.starts_with("README") || name.starts_with("LICENSE") ||
         name.ends_with(".md") || name == "dataset_info.json" || name == "dataset_infos.json" ||
         name.starts_with("~$") || name == "Thumbs.db" || name == "desktop.ini" ||
         name.ends_with(":Zone.Identifier") || name == "_SUCCESS";
}

// What a repository may keep above its folders of data.
bool is_code_or_picture(const fs::path& path) {
  constexpr std::array extensions{".py",  ".ipynb", ".sh",  ".yaml", ".yml", ".png",
                                  ".jpg", ".jpeg",  ".gif", ".svg",  ".pdf"};
  return std::ranges::count(extensions, lower_case(path.extension().string())) > 0;
}

void check_not_packed_too(const std::vector<fs::path>& sorted) {
  for (const fs::path& file : sorted) {
    if (std::ranges::binary_search(sorted, file.native() + ".gz", {},
                                   [](const fs::path& path) { return path.native(); }))
      throw InputError("{} is there both packed and unpacked, so its rows would count twice; move one away",
                       file.string());
  }
}

void check_is_file(const fs::path& path) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (type == fs::file_type::not_found)
    throw InputError("the dataset {} does not exist; name a data file or a folder of them", path.string());
  if (error) throw InputError("cannot open {}: {}", path.string(), error.message());
  if (type != fs::file_type::regular)
    throw InputError("{} is a pipe or a device; write its rows to a file and name that", path.string());
}

// testData and testset have the word too.
bool has_word(std::string_view name, std::initializer_list<std::string_view> words) {
  std::string spaced = " ";
  for (const char letter : name) {
    if (letter >= 'A' && letter <= 'Z' && spaced.back() >= 'a' && spaced.back() <= 'z') spaced += ' ';
    spaced += std::string_view("-._0123456789()*/=").find(letter) == std::string_view::npos ? letter : ' ';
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

std::string passed_over(const fs::path& file) {
  return fmt::format("left {} out of training, as it is named for another split", file.string());
}

// For the splits train and test, which take whatever the other leaves.
DataFiles usual_split(const fs::path& folder, std::vector<fs::path> files, const SplitChoice& choice) {
  const bool has_training = choice.is_implied || std::ranges::any_of(files, is_for_training);
  const bool has_test = std::ranges::any_of(files, is_for_test);
  const fs::path first = files[0].filename();
  DataFiles chosen;
  for (fs::path& file : files) {
    if (is_for_training(file) && is_held_out(file))
      throw InputError(
          "{} is named both for training and for holding out; rename it, or name the file itself",
          file.string());
    const bool is_taken = choice.role == Split::training
                              ? !is_held_out(file)
                              : !has_training || (has_test ? is_for_test(file) : is_held_out(file));
    if (!is_taken && choice.role == Split::training) chosen.warnings.push_back(passed_over(file));
    if (is_taken) chosen.taken.push_back(std::move(file));
  }
  if (chosen.taken.empty()) {
    throw InputError(
        "{} has only files that are named as held out, such as {}; to train on one, name the file itself",
        folder.string(), first.string());
  }
  return chosen;
}

// train_sft for train_sft-00000-of-00002.parquet.
std::string split_named_by(const fs::path& file) {
  const std::string name = file.filename();
  return name.substr(0, name.find_first_of("-."));
}

// Of the files directly in a folder that nothing describes.
DataFiles choose_split(const fs::path& folder, std::vector<fs::path> files, const SplitChoice& choice) {
  check_not_packed_too(files);
  if (choice.role == Split::all) return {std::move(files)};
  const bool has_held_out = std::ranges::any_of(files, is_held_out);
  if (choice.split() == SplitChoice{choice.role}.split()) {
    return has_held_out ? usual_split(folder, std::move(files), choice)
                        : read_without_splits(folder, std::move(files), choice);
  }
  DataFiles chosen;
  std::vector<std::string> splits;
  for (const fs::path& file : files) {
    const std::string split = split_named_by(file);
    const bool is_synonym = choice.split() == "validation" &&
                            has_word(file.filename().string(), {"validation", "valid", "dev", "val"});
    if (split == choice.split() || is_synonym) chosen.taken.push_back(file);
    if (splits.empty() || splits.back() != split) splits.push_back(split);
  }
  if (!chosen.taken.empty()) return chosen;
  if (has_held_out || std::ranges::any_of(files, is_for_training)) refuse_split(folder, choice, splits);
  return read_without_splits(folder, std::move(files), choice);
}

// A sample or a list of requirements must not pass for the dataset that lies below it.
void check_no_split_below(const fs::path& folder, const std::vector<fs::path>& files) {
  if (std::ranges::any_of(files, is_for_training)) return;
  for (const char* pattern :
       {"data/train*", "train/*.parquet", "train/*.arrow", "train/*.jsonl", "train/*.csv"}) {
    const std::vector<fs::path> below = expand_glob(folder / pattern);
    if (below.empty()) continue;
    throw InputError(
        "the rows of {} could be those of {} or those of {}; name the file or the subfolder that you mean",
        folder.string(), files[0].string(), below[0].string());
  }
}

DataFiles files_in_folder(const fs::path& folder, const SplitChoice& choice) {
  const ReadListedFile read = [&](const std::string& name) {
    return is_file(folder / name) ? read_input_file(folder / name) : "";
  };
  const FileListing top = list_files_under(folder, 1);
  std::vector<fs::path> files;
  for (const std::string& name : top) {
    if (!holds_no_rows(name)) files.push_back(folder / name);
  }
  if (!std::ranges::all_of(files, is_code_or_picture) &&
      (choice.role == Split::all || !describes_its_splits(folder, top, read))) {
    if (choice.role == Split::training) check_no_split_below(folder, files);
    return choose_split(folder, std::move(files), choice);
  }
  DataFiles found = files_of_split(folder, list_files_under(folder), read, choice);
  for (fs::path& file : found.taken) file = folder / file;
  return found;
}

DataFiles files_of_glob(const fs::path& glob, const SplitChoice& choice) {
  std::vector<fs::path> files = expand_glob(glob);
  std::erase_if(files, holds_no_rows);
  if (files.empty()) throw InputError("no data file matches {}; check the pattern", glob.string());
  check_not_packed_too(files);
  DataFiles found = read_without_splits(glob, std::move(files), choice);
  const auto names_held_out = [start = glob_base(glob).native().size()](const fs::path& path) {
    return names_held_out_split(path.native().substr(start));
  };
  const auto held_out = std::ranges::find_if(found.taken, names_held_out);
  if (choice.role == Split::training && held_out != found.taken.end() && !names_held_out(glob)) {
    throw InputError(
        "{} matches {}, which is named as held out; narrow the pattern, or name that file itself",
        glob.string(), held_out->string());
  }
  return found;
}

}  // namespace

bool names_held_out_split(std::string_view name) {
  return has_word(name, {"test", "testing", "eval", "evaluation", "validation", "valid", "val", "dev",
                         "holdout", "heldout"});
}

DataFiles find_data_files(const fs::path& path, const SplitChoice& choice) {
  std::error_code ignored;
  DataFiles files = fs::is_directory(path, ignored) ? files_in_folder(path, choice)
                    : is_glob(path)                 ? files_of_glob(path, choice)
                                                    : read_without_splits(path, {path}, choice);
  for (const fs::path& file : files.taken) {
    check_is_file(file);
    if (!columnar_format_of(file)) refuse_foreign_format(file, ByteSource(file).next_block());
  }
  return files;
}

DataFiles read_without_splits(const std::string& dataset, std::vector<fs::path> files,
                              const SplitChoice& choice) {
  if (choice.is_implied) refuse_split(dataset, choice, {});
  if (choice.split().find_first_of("[+") != std::string::npos) {
    throw InputError(
        "the split '{}' of {} is a slice or a sum; name a whole split, and take a share of it with a "
        "mixture's weight",
        tokenizer::excerpt(choice.split()), dataset);
  }
  DataFiles found{std::move(files)};
  if (choice.role == Split::training && (!choice.config.empty() || choice.split() != "train"))
    found.warnings.push_back(fmt::format("{} has no configs or splits, so all of it is read", dataset));
  return found;
}

void refuse_split(const std::string& dataset, const SplitChoice& choice,
                  const std::vector<std::string>& splits) {
  const bool trains = choice.role != Split::held_out;
  const std::string named =
      splits.empty()
          ? ""
          : fmt::format("set {}, or a mixture's split, to one of {}",
                        trains ? "dataset_train_split" : "dataset_test_split", quoted_choices(splits));
  throw InputError("{} has no split '{}'{}; {}{}{}", dataset, tokenizer::excerpt(choice.split()),
                   trains ? "" : " to evaluate on", named,
                   choice.is_implied && !splits.empty() ? ", or " : "",
                   choice.is_implied ? "give eval_dataset_name or eval_split" : "");
}

std::string quoted_choices(const std::vector<std::string>& names) {
  constexpr size_t most_named = 40;
  std::string text;
  for (size_t index = 0; index < std::min(names.size(), most_named); ++index)
    text += fmt::format("{}'{}'", index == 0 ? "" : ", ", tokenizer::excerpt(names[index]));
  return names.size() > most_named ? fmt::format("{} and {} more", text, names.size() - most_named) : text;
}

}  // namespace troupe
