#include "io/data/files/dataset_layout.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "config/yaml_tree.hpp"
#include "core/error.hpp"
#include "core/letter_case.hpp"
#include "io/json_file.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

using Patterns = std::vector<std::string>;
using SplitPatterns = std::map<std::string, Patterns>;
using NodeKind = ConfigNode::Kind;

constexpr const char* card_name = "README.md";
constexpr const char* saved_splits_name = "dataset_dict.json";
constexpr const char* saved_state_name = "state.json";
constexpr size_t most_globs = 1000;

struct DataExtension {
  std::string_view name;
  std::string_view format;
};

// Among equally common ones, the datasets library takes the first.
constexpr auto data_extensions = std::to_array<DataExtension>({{".parquet", "Parquet"},
                                                               {".arrow", "Arrow"},
                                                               {".jsonl", "JSON"},
                                                               {".json", "JSON"},
                                                               {".csv", "CSV"},
                                                               {".txt", "text"},
                                                               {".tsv", "TSV"},
                                                               {".ndjson", "JSON"}});

// Null if the file holds no rows.
const DataExtension* data_extension_of(const std::string& file) {
  const std::string name = fs::path(file).filename();
  for (const char* other : {"config.json", "dataset_info.json", "dataset_infos.json", saved_splits_name}) {
    if (name == other) return nullptr;
  }
  const std::string dotted = lower_case(name) + '.';
  for (const DataExtension& extension : data_extensions) {
    if (dotted.find(std::string(extension.name) + '.') != std::string::npos) return &extension;
  }
  return nullptr;
}

bool is_listed(const FileListing& files, const std::string& name) {
  return std::ranges::binary_search(files, name);
}

bool was_saved_to_disk(const FileListing& files) {
  return is_listed(files, saved_state_name) && is_listed(files, "dataset_info.json");
}

// The entries of `configs` in the YAML at the card's start. A card without that key is not parsed.
std::vector<ConfigNode> card_configs(const std::string& dataset, const FileListing& files,
                                     const ReadListedFile& read) {
  if (!is_listed(files, card_name)) return {};
  std::string text = read(card_name);
  const size_t start = text.find_first_not_of(" \r\n\xEF\xBB\xBF");
  if (start == std::string::npos || text.compare(start, 3, "---") != 0) return {};
  text = text.substr(start, text.find("\n---", start) - start);
  if (text.find("\nconfigs:") == std::string::npos) return {};
  const ConfigNode card = read_yaml(text, fs::path(dataset) / card_name);
  const ConfigNode* listed = card.find("configs");
  std::vector<ConfigNode> configs;
  if (listed == nullptr) return configs;
  // Old cards list bare names, which say nothing about files.
  for (const ConfigNode& config : listed->items) {
    if (config.is(NodeKind::map) && config.find("config_name") != nullptr) configs.push_back(config);
  }
  return configs;
}

std::string text_under(const ConfigNode& node, std::string_view key) {
  const ConfigNode* found = node.find(key);
  return found == nullptr ? "" : found->text;
}

class Layout {
 public:
  Layout(const std::string& dataset, const FileListing& files, const ReadListedFile& read,
         const SplitChoice& choice)
      : dataset_(dataset), files_(files), read_(read), choice_(choice) {}

  DataFiles find() {
    if (is_listed(files_, saved_splits_name)) return saved_split();
    if (was_saved_to_disk(files_)) return read_without_splits(dataset_, saved_files(""), choice_);
    const std::vector<ConfigNode> configs = card_configs(dataset_, files_, read_);
    const ConfigNode none;
    const ConfigNode& config = configs.empty() ? none : choose_config(configs);
    if (configs.empty() && !choice_.config.empty() && choice_.config != "default") refuse_config({"default"});
    if (const std::string folder = text_under(config, "data_dir"); !folder.empty())
      folder_ = (fs::path(folder) / "").lexically_normal();
    if (folder_ == "./") folder_.clear();
    for (const std::string& file : files_) {
      if (file.starts_with(folder_) && data_extension_of(file) != nullptr)
        data_files_.push_back(file.substr(folder_.size()));
    }
    const ConfigNode* stated = config.find("data_files");
    const bool is_stated = stated != nullptr && !stated->is(NodeKind::null);
    const SplitPatterns splits = is_stated ? stated_splits(*stated) : splits_by_name();
    std::vector<std::string> names;
    for (const auto& [name, patterns] : splits) names.push_back(name);
    const std::string split = choose_split_among(names);
    DataFiles found = of_one_format(resolve(splits.at(split)), split);
    if (!is_stated && choice_.role == Split::training) warn_of_strays(splits, found);
    return found;
  }

 private:
  [[noreturn]] void refuse_config(const std::vector<std::string>& names) const {
    throw InputError("{} has no {}; set dataset_config, or a mixture's config, to one of {}", dataset_,
                     choice_.config.empty() ? "default config"
                                            : fmt::format("config '{}'", tokenizer::excerpt(choice_.config)),
                     quoted_choices(names));
  }

  const ConfigNode& choose_config(const std::vector<ConfigNode>& configs) const {
    std::vector<std::string> names;
    for (const ConfigNode& config : configs) {
      const std::string& name = names.emplace_back(text_under(config, "config_name"));
      const bool is_default =
          configs.size() == 1 || name == "default" || lower_case(text_under(config, "default")) == "true";
      if (choice_.config.empty() ? is_default : name == choice_.config) return config;
    }
    refuse_config(names);
  }

  std::string choose_split_among(const std::vector<std::string>& names) const {
    if (std::ranges::count(names, choice_.split()) > 0) return choice_.split();
    if (choice_.role == Split::held_out && !choice_.is_implied && names == std::vector<std::string>{"train"})
      return "train";
    refuse_split(dataset_, choice_, names);
  }

  // The strings of a list in one of save_to_disk's files, or with a `member` those of the list's objects.
  std::vector<std::string> saved_list(const std::string& file, const char* key, const char* member) const {
    const std::string text = is_listed(files_, file) ? read_(file) : "";
    std::vector<std::string> items;
    try {
      const auto state = nlohmann::json::parse(json_excess(text, {}) ? "" : text);
      for (const nlohmann::json& item : state.at(key))
        items.push_back((member == nullptr ? item : item.at(member)).get<std::string>());
    } catch (const nlohmann::json::exception&) {
      items.clear();
    }
    if (items.empty())
      throw InputError("{}/{} is missing, damaged or lists no {}; save the dataset again", dataset_, file,
                       key);
    return items;
  }

  std::vector<fs::path> saved_files(const std::string& folder) const {
    std::vector<fs::path> files;
    for (const std::string& name : saved_list(folder + saved_state_name, "_data_files", "filename")) {
      if (!is_listed(files_, folder + name)) refuse_missing(folder + name, folder + saved_state_name);
      files.emplace_back(folder + name);
    }
    return files;
  }

  DataFiles saved_split() const {
    return {saved_files(choose_split_among(saved_list(saved_splits_name, "splits", nullptr)) + '/')};
  }

  [[noreturn]] void refuse_missing(const std::string& file, const std::string& describer) const {
    throw InputError("{} has no data file '{}', which its {} names; download or save it again", dataset_,
                     tokenizer::excerpt(file, 200), describer);
  }

  static Patterns patterns_in(const ConfigNode& node) {
    Patterns patterns;
    if (node.is(NodeKind::scalar)) patterns.push_back(node.text);
    for (const ConfigNode& item : node.items) patterns.push_back(item.text);
    return patterns;
  }

  // data_files is a pattern, a list of them, a list of {split, path}, or a map from splits to patterns.
  SplitPatterns stated_splits(const ConfigNode& stated) const {
    if (stated.items.empty() || (stated.is(NodeKind::list) && stated.items[0].is(NodeKind::scalar)))
      return {{"train", patterns_in(stated)}};
    SplitPatterns splits;
    for (const ConfigNode& item : stated.items) {
      const ConfigNode* path = stated.is(NodeKind::map) ? &item : item.find("path");
      const std::string split = stated.is(NodeKind::map) ? item.key : text_under(item, "split");
      if (path == nullptr || split.empty() || !splits.emplace(split, patterns_in(*path)).second)
        throw InputError(
            "{}/{}:{}: each entry of data_files needs a path and a split of its own; mend the card", dataset_,
            card_name, item.line);
    }
    return splits;
  }

  // Shards in data/, or else a word in the names of folders, or else in those of files. Otherwise all train.
  SplitPatterns splits_by_name() const {
    const std::string shard = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*";
    SplitPatterns splits;
    for (const std::string& file : files_matching(data_files_, "data/*" + shard)) {
      const std::string split = file.substr(5, file.rfind("-of-") - 11);
      splits[split] = {fmt::format("data/{}{}", split, shard)};
    }
    const SplitPatterns words{{"train", {"train", "training"}},
                              {"validation", {"validation", "valid", "dev", "val"}},
                              {"test", {"test", "testing", "eval", "evaluation"}}};
    for (const Patterns& forms :
         {Patterns{"**/{0}/**", "**/{0}{1}*/**", "**/*{1}{0}/**", "**/*{1}{0}{1}*/**"},
          Patterns{"**/{0}{1}*", "**/*{1}{0}{1}*"}}) {
      if (!splits.empty()) return splits;
      for (const auto& [split, synonyms] : words) {
        Patterns patterns;
        for (const std::string& word : synonyms) {
          // A last ** would also match no part at all, and so take a file for a folder.
          for (const std::string& form : forms)
            patterns.push_back(fmt::format(fmt::runtime(form), word, "[-._ =0-9]") +
                               (form.ends_with("**") ? "/*" : ""));
        }
        if (!resolve(patterns).empty()) splits[split] = std::move(patterns);
      }
    }
    if (!splits.empty()) return splits;
    for (const std::string& file : choice_.role == Split::training ? resolve({"**"}) : Patterns{}) {
      if (names_held_out_split(file.substr(folder_.size())))
        throw InputError("{} has no splits, but its {} is named as held out; name the files to train on",
                         dataset_, tokenizer::excerpt(file, 200));
    }
    return {{"train", {"**"}}};
  }

  // In the order of the patterns, each file once.
  std::vector<std::string> resolve(const Patterns& patterns) const {
    if (static_cast<size_t>(std::ranges::count_if(patterns, has_wildcard)) > most_globs)
      throw InputError("the card of {} gives a split more than the limit of {} globs; name its files instead",
                       dataset_, most_globs);
    std::vector<std::string> files;
    std::set<std::string> seen;
    for (const std::string& pattern : patterns) {
      const FileListing matches = files_matching(data_files_, pattern);
      if (matches.empty() && !has_wildcard(pattern)) refuse_missing(folder_ + pattern, card_name);
      for (const std::string& file : matches) {
        const bool is_special =
            (fs::path("/") / file).parent_path().native().find("/__") != std::string::npos &&
            pattern.find("__") == std::string::npos;
        if (!is_special && seen.insert(file).second) files.push_back(folder_ + file);
      }
    }
    return files;
  }

  void warn_of_strays(const SplitPatterns& splits, DataFiles& found) const {
    const std::vector<std::string> visible = resolve({"**"});
    std::set<std::string> strays(visible.begin(), visible.end());
    for (const auto& entry : splits) {
      for (const std::string& file : resolve(entry.second)) strays.erase(file);
    }
    if (strays.empty()) return;
    found.warnings.push_back(fmt::format("left out {} of {}, which no split's name fits",
                                         quoted_choices({strays.begin(), strays.end()}), dataset_));
  }

  // Repositories often hold the same rows in two formats.
  DataFiles of_one_format(const std::vector<std::string>& files, const std::string& split) const {
    if (files.empty()) {
      throw InputError(
          "{} has no data files for the split '{}'; troupe reads Parquet, Arrow, JSON, CSV, TSV and text "
          "files, "
          "and runs no loading script",
          dataset_, tokenizer::excerpt(split));
    }
    std::map<const DataExtension*, int64_t> counts;
    for (const std::string& file : files) ++counts[data_extension_of(file)];
    const std::string_view format =
        std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first->format;
    DataFiles found;
    std::vector<std::string> others;
    for (const std::string& file : files)
      data_extension_of(file)->format == format ? void(found.taken.emplace_back(file))
                                                : others.push_back(file);
    if (!others.empty()) {
      found.warnings.push_back(fmt::format("left out {} of {}, as most of its files are {}",
                                           quoted_choices(others), dataset_, format));
    }
    return found;
  }

  const std::string& dataset_;
  const FileListing& files_;
  const ReadListedFile& read_;
  const SplitChoice& choice_;
  std::string folder_;      // The config's data_dir, empty or with a closing slash.
  FileListing data_files_;  // Relative to that folder.
};

}  // namespace

bool describes_its_splits(const std::string& dataset, const FileListing& files, const ReadListedFile& read) {
  return is_listed(files, saved_splits_name) || was_saved_to_disk(files) ||
         !card_configs(dataset, files, read).empty();
}

DataFiles files_of_split(const std::string& dataset, const FileListing& files, const ReadListedFile& read,
                         const SplitChoice& choice) {
  return Layout(dataset, files, read, choice).find();
}

}  // namespace troupe
