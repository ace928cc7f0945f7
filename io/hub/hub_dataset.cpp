// Defines fetch_dataset.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "io/hub/remote_model.hpp"
#include "io/json_file.hpp"
#include "io/weights/shard_index.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

using FileNames = std::vector<std::string>;

constexpr size_t most_dataset_files = 500'000;

// A captive portal answers like this, so the cache may stand in.
[[noreturn]] void refuse_answer() {
  throw NetworkError("the answer about its files is not a hub's", /*worth_retrying=*/false);
}

nlohmann::json parse_page(const std::string& page) {
  if (json_excess(page, {})) refuse_answer();
  return nlohmann::json::parse(page, nullptr, false);
}

std::string text_member(const nlohmann::json& object, const char* key) {
  if (!object.contains(key) || !object[key].is_string()) refuse_answer();
  return object[key];
}

class DatasetFetch {
 public:
  DatasetFetch(const HubRequest& request, const Environment& environment, const ChooseFiles& choose)
      : request_(request),
        choose_(choose),
        settings_(environment),
        cache_(settings_.cache, request.name_or_path, true),
        remote_(request, settings_, environment) {}

  std::vector<fs::path> run() {
    if (settings_.offline_variable) return from_cache();
    bool has_copy = false;
    try {
      const std::optional<std::string> commit = cache_.commit_of(request_.revision);
      has_copy = commit && cache_.listing(*commit) && !from_cache().empty();
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
      // The hub may have what the cache lacks.
    }
    std::vector<fs::path> files;
    const bool is_fresh = download_or_fall_back(request_, settings_, has_copy,
                                                [&](int attempts) { files = from_hub(attempts); });
    return is_fresh ? files : from_cache();
  }

 private:
  // `place_of` gives a listed file's place in the cache, once it is there.
  template <class PlaceOf>
  std::vector<fs::path> choose_among(const FileNames& names, PlaceOf place_of) const {
    std::vector<fs::path> files =
        choose_(names, [&](const std::string& name) { return read_input_file(place_of(name, true)); });
    for (fs::path& file : files) file = place_of(file.string(), false);
    return files;
  }

  [[noreturn]] void refuse_offline(std::string_view missing) const {
    throw InputError(
        "{0} is neither a file nor a folder, and the cache at {1} lacks {2} of that dataset; {3} forbids "
        "downloading, so unset {3} or name local data",
        request_.name_or_path, settings_.cache.string(), missing, settings_.offline_variable.value_or(""));
  }

  std::vector<fs::path> from_cache() const {
    const std::optional<std::string> commit = cache_.commit_of(request_.revision);
    if (!commit || !is_present(cache_.snapshot(*commit))) refuse_offline("a copy");
    const std::optional<FileNames> listing = cache_.listing(*commit);
    std::vector<fs::path> files =
        choose_among(listing ? *listing : names_in_snapshot(*commit), [&](const std::string& name, bool) {
          if (!cache_.has(*commit, name)) refuse_offline(name);
          return cache_.snapshot(*commit) / name;
        });
    if (!listing) check_shards_are_there(files);
    return files;
  }

  // Another client's copy has no listing.
  FileNames names_in_snapshot(const std::string& commit) const {
    FileNames names;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(cache_.snapshot(commit))) {
      if (!entry.is_directory()) names.push_back(entry.path().lexically_relative(cache_.snapshot(commit)));
    }
    std::ranges::sort(names);
    return names;
  }

  // Names such as train-00001-of-00003.parquet are all that tells whether such a copy is whole.
  void check_shards_are_there(const std::vector<fs::path>& files) const {
    std::map<std::string, int> shards;  // By their names without the first number, up to the second's end.
    for (const fs::path& file : files) {
      const std::string name = file;
      const size_t of = name.rfind("-of-");
      if (of != std::string::npos && of >= 5 && name.find_first_not_of("0123456789", of + 4) == of + 9)
        ++shards[name.substr(0, of - 5) + name.substr(of, 9)];
    }
    for (const auto& [name, count] : shards) {
      const int all = std::stoi(name.substr(name.size() - 5));
      if (count < all) refuse_offline(fmt::format("{} of the {} shards in a split", all - count, all));
    }
    if (shards.empty() && request_.on_warning) {
      request_.on_warning(
          fmt::format("another program cached {}, so troupe cannot tell offline whether its {} files are all",
                      request_.name_or_path, files.size()));
    }
  }

  std::vector<fs::path> from_hub(int first_attempts) {
    // Pins the commit, so that a push during the download cannot mix two versions.
    std::string commit = request_.revision;
    if (!is_commit(commit)) {
      remote_.read_pages("revision/" + escape_for_url(commit), first_attempts,
                         [&](const std::string& page) { commit = text_member(parse_page(page), "sha"); });
      if (!is_commit(commit)) refuse_answer();
    }
    std::vector<fs::path> files =
        choose_among(listing_of(commit), [&](const std::string& name, bool is_read_whole) {
          if (!cache_.has(commit, name)) download(commit, name, is_read_whole);
          return cache_.snapshot(commit) / name;
        });
    cache_.set_commit(request_.revision, commit);
    return files;
  }

  FileNames listing_of(const std::string& commit) {
    if (std::optional<FileNames> kept = cache_.listing(commit)) return std::move(*kept);
    FileNames names;
    const auto add_page = [&](const std::string& page) {
      const nlohmann::json entries = parse_page(page);
      if (!entries.is_array()) refuse_answer();
      for (const nlohmann::json& entry : entries) {
        if (text_member(entry, "type") != "file") continue;
        if (!stays_inside_folder(names.emplace_back(text_member(entry, "path")))) refuse_answer();
      }
      if (names.size() > most_dataset_files)
        throw InputError(
            "{} has more than the limit of {} files; download those that you need, and name their folder",
            request_.name_or_path, most_dataset_files);
    };
    remote_.read_pages(fmt::format("tree/{}?recursive=true", commit), RemoteModel::usual_attempts, add_page);
    std::ranges::sort(names);
    cache_.set_listing(commit, names);
    return names;
  }

  void download(const std::string& commit, const std::string& name, bool is_read_whole) {
    const std::optional<RemoteFile> file = remote_.look_up(commit, name).file;
    if (!file)
      throw InputError("{} lists {} but does not serve it; use another revision", request_.name_or_path,
                       name);
    if (is_read_whole && file->size > largest_input_file)
      throw InputError("{} of {} has {} bytes, and its limit is {} MiB; name another dataset or revision",
                       name, request_.name_or_path, file->size, largest_input_file >> 20);
    remote_.store(*file, cache_);
  }

  const HubRequest& request_;
  const ChooseFiles& choose_;
  const HubSettings settings_;
  const ModelCache cache_;
  RemoteModel remote_;
};

}  // namespace

std::vector<fs::path> fetch_dataset(HubRequest request, const Environment& environment,
                                    const ChooseFiles& choose) {
  TROUPE_ASSERT(is_hub_name(request.name_or_path));
  if (!stays_inside_folder(request.revision))
    throw InputError("the revision '{}' is not the name of a branch, a tag or a commit", request.revision);
  request.is_dataset = true;
  return DatasetFetch(request, environment, choose).run();
}

}  // namespace troupe
