#include "config/compat/mixture.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <limits>

#include "config/json_setting.hpp"
#include "config/number.hpp"
#include "config/refusals.hpp"
#include "config/setting_value.hpp"
#include "config/settings_layer.hpp"
#include "config/spelling.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

using Kind = ConfigNode::Kind;

constexpr size_t most_sets = 1000;

void check_set_count(size_t count, const std::string& origin) {
  if (count > most_sets)
    throw InputError("{}: the mixture has {} sets, and {} is the most; name several files in one set", origin,
                     count, most_sets);
}

void check_has_rows(const Mixture& mixture, const std::string& origin) {
  if (std::ranges::none_of(mixture.sets, [](const DataSet& set) { return set.weight > 0; }))
    throw InputError("{}: the mixture has no rows; list a dataset with a weight above 0", origin);
}

class MixtureReader {
 public:
  explicit MixtureReader(const JsonSetting& file) : file_(file) {}

  Mixture read() {
    const ConfigNode& root = file_.root;
    check_keys(root, "datasets seed test_split_size");
    Mixture mixture;
    if (const ConfigNode* size = entry_of(root, "test_split_size"))
      mixture.test_split_size = written_as(size->key, {size->flat_text(), file_.origin_of(*size)});
    if (const ConfigNode* seed = entry_of(root, "seed"))
      refusals_.attempt([&] { mixture.seed = seed_in(*seed); });
    const ConfigNode* sets = root.find("datasets");
    if (sets == nullptr || !sets->is(Kind::list)) {
      refusals_.add(file_.origin_of(root) +
                    ": a mixture needs `datasets`, a list of maps that each have an id");
    } else {
      check_set_count(sets->items.size(), file_.origin_of(*sets));
      for (const ConfigNode& set : sets->items)
        refusals_.attempt([&] { mixture.sets.push_back(read_set(set)); });
    }
    refusals_.throw_if_any();
    check_has_rows(mixture, file_.origin_of(root));
    return mixture;
  }

  double weight_in(const ConfigNode& entry) const {
    const double weight = parse_number(entry.text).value_or(-1);
    if (weight < 0 || weight > 1) refuse(entry, "the share of the set's rows, from 0 to 1");
    return weight;
  }

 private:
  [[noreturn]] void refuse(const ConfigNode& entry, std::string_view wanted) const {
    throw InputError("{}: {:.100} is '{:.100}' in the mixture; it takes {}", file_.origin_of(entry),
                     entry.key, entry.flat_text(), wanted);
  }

  void check_keys(const ConfigNode& map, std::string_view keys) {
    const std::vector<std::string_view> known = words_of(keys);
    for (const ConfigNode& entry : map.items) {
      if (std::ranges::count(known, entry.key) > 0) continue;
      refusals_.attempt([&] {
        throw InputError("{}: {:.100} is not a key of a mixture{}; the keys there are {}",
                         file_.origin_of(entry), entry.key, suggestion_for(entry.key, known),
                         fmt::join(known, ", "));
      });
    }
  }

  // The entry under any one of the keys. Null if it is absent or null.
  const ConfigNode* entry_of(const ConfigNode& map, std::string_view keys) const {
    const ConfigNode* found = nullptr;
    for (const std::string_view key : words_of(keys)) {
      const ConfigNode* entry = map.find(key);
      if (entry == nullptr || entry->is(Kind::null)) continue;
      if (found != nullptr)
        throw InputError("{}: a set has both {} and {}; keep one", file_.origin_of(*entry), found->key, key);
      found = entry;
    }
    return found;
  }

  std::string text_in(const ConfigNode& entry) const {
    if (!entry.is(Kind::scalar) || entry.text.empty()) refuse(entry, "one name");
    return entry.text;
  }

  std::vector<std::string> texts_in(const ConfigNode& entry) const {
    if (entry.is(Kind::scalar)) return {text_in(entry)};
    std::vector<std::string> texts;
    for (const ConfigNode& item : entry.items) {
      if (entry.is(Kind::list) && !item.text.empty()) texts.push_back(item.text);
    }
    if (texts.empty() || texts.size() != entry.items.size()) refuse(entry, "a name or a list of names");
    return texts;
  }

  int64_t seed_in(const ConfigNode& entry) const {
    const double seed = parse_number(entry.text).value_or(-1);
    if (seed < 0 || seed > std::numeric_limits<uint32_t>::max() || seed != std::floor(seed))
      refuse(entry, "a whole number from 0 to 4294967295");
    return static_cast<int64_t>(seed);
  }

  DataSet read_set(const ConfigNode& map) {
    const ConfigNode* id = map.is(Kind::map) ? entry_of(map, "id path") : nullptr;
    if (map.is(Kind::map))
      check_keys(map, "id config split revision columns weight path name data_files data_dir fraction");
    if (id == nullptr)
      throw InputError("{}: each set of a mixture needs an id, as in `- id: rows.jsonl`",
                       file_.origin_of(map));
    DataSet set{.names = texts_in(*id), .split = "train"};
    if (const ConfigNode* entry = entry_of(map, "config name")) set.config = text_in(*entry);
    if (const ConfigNode* entry = entry_of(map, "split")) set.split = text_in(*entry);
    if (const ConfigNode* entry = entry_of(map, "revision")) set.revision = text_in(*entry);
    if (const ConfigNode* entry = entry_of(map, "columns")) set.columns = texts_in(*entry);
    if (const ConfigNode* entry = entry_of(map, "weight")) set.weight = weight_in(*entry);
    if (const ConfigNode* entry = entry_of(map, "fraction")) {
      throw InputError(
          "{}: fraction, a share of the whole mixture, is not supported; give weight, the share of "
          "the set's own rows",
          file_.origin_of(*entry));
    }
    read_files(map, *id, set);
    return set;
  }

  // In load_dataset's terms, `path: json` names a reader, and data_files or data_dir what it reads.
  void read_files(const ConfigNode& map, const ConfigNode& id, DataSet& set) const {
    const ConfigNode* files = entry_of(map, "data_files");
    const ConfigNode* folder = entry_of(map, "data_dir");
    if (files == nullptr && folder == nullptr) return;
    if (std::ranges::count(words_of("json csv text parquet arrow"), id.text) == 0)
      refuse(id, "json, csv, text, parquet or arrow beside data_files or data_dir; or name the files in it");
    const std::filesystem::path base = folder != nullptr ? text_in(*folder) : "";
    set.names = {base.string()};
    if (files == nullptr) return;
    if (files->is(Kind::map)) {
      const ConfigNode* of_split = files->find(set.split);
      if (of_split == nullptr) refuse(*files, fmt::format("files for the split {}", set.split));
      files = of_split;
      set.split = "train";
    }
    set.names = texts_in(*files);
    for (std::string& name : set.names) name = (base / name).string();
  }

  const JsonSetting& file_;
  Refusals refusals_;
};

}  // namespace

std::string Mixture::text() const {
  std::vector<std::string> written;
  for (const DataSet& set : sets) {
    std::string entry =
        "{\"id\": " + (set.names.size() == 1 ? json_string(set.names[0]) : list_text(set.names));
    if (!set.config.empty()) entry += ", \"config\": " + json_string(set.config);
    entry += ", \"split\": " + json_string(set.split);
    if (set.revision != "main") entry += ", \"revision\": " + json_string(set.revision);
    if (!set.columns.empty()) entry += ", \"columns\": " + list_text(set.columns);
    written.push_back(fmt::format("{}, \"weight\": {}}}", entry, set.weight));
  }
  return fmt::format(R"({{"datasets": [{}], "seed": {}}})", fmt::join(written, ", "), seed);
}

Mixture read_mixture(const std::string& name, const GivenValue& given, const ConfigLocator& locate) {
  const bool is_list = given.text.starts_with('[');
  const JsonSetting file(name, {is_list ? "{\"datasets\": " + given.text + "}" : given.text, given.origin},
                         locate);
  return MixtureReader(file).read();
}

Mixture read_mixer(const GivenValue& mixer, const std::optional<GivenValue>& splits,
                   const std::optional<GivenValue>& configs, const ConfigLocator& locate) {
  const JsonSetting file("dataset_mixer", mixer, locate);
  const std::vector<ConfigNode>& entries = file.root.items;
  std::vector<std::string> config_names(entries.size());
  if (configs) config_names = items_of("dataset_configs", *configs);
  if (configs && config_names.size() != entries.size())
    throw InputError(
        "dataset_configs (from {}) names {} configs, but dataset_mixer has {} datasets; give one each",
        configs->origin, config_names.size(), entries.size());

  // The handbook tells the two kinds of split apart by their names.
  Mixture mixture;
  const GivenValue named = splits.value_or(GivenValue{"train", mixer.origin});
  std::vector<std::string> train_splits;
  for (const std::string& split : items_of("dataset_splits", named)) {
    if (split.find("train") != std::string::npos) {
      train_splits.push_back(split);
    } else if (split.find("test") != std::string::npos && !mixture.test_split) {
      mixture.test_split = written_as("dataset_splits", {split, named.origin});
    } else {
      throw InputError(
          "dataset_splits (from {}) has '{:.100}'; it takes splits with train in their names, and "
          "one with test in its name",
          named.origin, split);
    }
  }
  if (train_splits.empty())
    throw InputError("dataset_splits (from {}) has no split with train in its name; add one", named.origin);
  check_set_count(entries.size() * train_splits.size(), mixer.origin);
  for (size_t at = 0; at < entries.size(); ++at) {
    const double weight = MixtureReader(file).weight_in(entries[at]);
    for (const std::string& split : train_splits)
      mixture.sets.push_back(
          {.names = {entries[at].key}, .config = config_names[at], .split = split, .weight = weight});
  }
  check_has_rows(mixture, mixer.origin);
  return mixture;
}

}  // namespace troupe
