#include "io/hub/hub.hpp"

#include <array>
#include <system_error>
#include <utility>

#include "core/error.hpp"
#include "io/hub/hub_settings.hpp"
#include "io/hub/model_cache.hpp"
#include "io/hub/remote_model.hpp"
#include "io/input_file.hpp"
#include "io/weights/shard_index.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// What tells a model from an adapter.
struct Kind {
  const char* setting;
  const char* format;
  const char* config;
  const char* weights;
  bool may_be_sharded;
};

constexpr Kind model_kind{"model_name_or_path", "a model in transformers' format", "config.json",
                          single_weights_name, true};
constexpr Kind adapter_kind{"adapter_name_or_path", "an adapter in PEFT's format", "adapter_config.json",
                            adapter_weights_name, false};
constexpr const char* pickled_adapter_name = "adapter_model.bin";

// Of the named chat templates, transformers picks only tool_use by itself. troupe needs no vocabulary beside
// tokenizer.json, but other programs load the saved model by them, and by its processor's files.
constexpr std::array optional_names{"generation_config.json",
                                    "tokenizer.json",
                                    "tokenizer_config.json",
                                    "special_tokens_map.json",
                                    "added_tokens.json",
                                    "chat_template.jinja",
                                    "chat_template.json",
                                    "additional_chat_templates/tool_use.jinja",
                                    "vocab.json",
                                    "merges.txt",
                                    "vocab.txt",
                                    "tokenizer.model",
                                    "tokenizer.model.v3",
                                    "tekken.json",
                                    "preprocessor_config.json",
                                    "processor_config.json",
                                    "video_preprocessor_config.json"};

bool is_name_part(const std::string& part) {
  const auto has = [&](const char* piece) { return part.find(piece) != std::string::npos; };
  const auto is_edge = [](char letter) { return letter == '.' || letter == '-'; };
  return !part.empty() && part.size() <= 96 && escape_for_url(part) == part && !has("~") && !has("--") &&
         !has("..") && !is_edge(part.front()) && !is_edge(part.back());
}

[[noreturn]] void refuse_pickled_adapter(const std::string& adapter, bool is_folder) {
  const std::string folder = is_folder ? adapter : "converted";
  throw InputError(
      "{0} has only pickled weights ({1}), and troupe reads safetensors. Convert them, and name the folder "
      "`{2}`:\n{3}"
      "  python -c \"import torch, safetensors.torch as s; s.save_file(torch.load('{2}/{1}', 'cpu', "
      "weights_only=True), '{2}/{4}', {{'format': 'pt'}})\"",
      adapter, pickled_adapter_name, folder,
      is_folder ? "" : fmt::format("  hf download {} --local-dir {}\n", adapter, folder),
      adapter_kind.weights);
}

// The first needed file that the snapshot lacks. Weights are fetched last, so they vouch for the rest.
std::optional<std::string> first_missing(const Kind& kind, const ModelCache& cache,
                                         const std::string& commit) {
  if (!cache.has(commit, kind.config)) return kind.config;
  if (cache.has(commit, kind.weights)) return std::nullopt;
  if (!kind.may_be_sharded || !cache.has(commit, shard_index_name)) return kind.weights;
  for (const std::string& shard : ShardIndex::read(cache.snapshot(commit) / shard_index_name).shards()) {
    if (!cache.has(commit, shard)) return shard;
  }
  return std::nullopt;
}

// Brings one revision's snapshot up to date.
class SnapshotDownload {
 public:
  SnapshotDownload(const Kind& kind, const HubRequest& request, const HubSettings& settings,
                   const Environment& environment)
      : kind_(kind),
        request_(request),
        settings_(settings),
        cache_(settings.cache, request.name_or_path),
        remote_(request, settings, environment) {}

  fs::path run(int first_attempts) {
    fetch_config(first_attempts);
    if (request_.before_download) request_.before_download(cache_.snapshot(commit_));
    for (const char* name : optional_names) fetch(name);
    if (&kind_ == &adapter_kind) fetch("adapter_labels.json");
    if (request_.with_weights) fetch_weights();
    // Last, so that neither a failed update nor one without weights takes the revision off a whole snapshot.
    const std::optional<std::string> earlier = cache_.commit_of(request_.revision);
    if (!first_missing(kind_, cache_, commit_) || !earlier || first_missing(kind_, cache_, *earlier))
      cache_.set_commit(request_.revision, commit_);
    return cache_.snapshot(commit_);
  }

 private:
  enum class Holds { text, weights };

  // Pins the commit, so that a push during the download cannot mix two versions.
  void fetch_config(int attempts) {
    const Lookup config = remote_.look_up(request_.revision, kind_.config, attempts);
    if (!config.file) {
      throw InputError(
          "{} is not a folder, and {} has no {} under that name at revision '{}' (HTTP 404); check the "
          "spelling, and name {}",
          request_.name_or_path, settings_.endpoint, kind_.config, request_.revision, kind_.format);
    }
    commit_ = config.file->commit;
    if (!cache_.has(commit_, kind_.config)) store(*config.file, Holds::text);
  }

  void fetch_weights() {
    if (fetch(kind_.weights, Holds::weights)) return;
    if (!kind_.may_be_sharded) refuse_without_adapter();
    if (!fetch(shard_index_name)) refuse_without_weights();
    for (const std::string& shard : ShardIndex::read(cache_.snapshot(commit_) / shard_index_name).shards()) {
      if (fetch(shard, Holds::weights)) continue;
      throw InputError("{} lacks {}, which its {} lists; use another revision", request_.name_or_path, shard,
                       shard_index_name);
    }
  }

  [[noreturn]] void refuse_without_weights() {
    for (const char* name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
      if (remote_.look_up(commit_, name).file) refuse_pickled_weights(request_.name_or_path);
    }
    throw InputError("{} has neither {} nor {}; name a model with weights in safetensors",
                     request_.name_or_path, single_weights_name, shard_index_name);
  }

  [[noreturn]] void refuse_without_adapter() {
    if (remote_.look_up(commit_, pickled_adapter_name).file)
      refuse_pickled_adapter(request_.name_or_path, false);
    throw InputError("{} has no {}; name {}", request_.name_or_path, kind_.weights, kind_.format);
  }

  // False if the commit has no such file.
  bool fetch(const std::string& name, Holds holds = Holds::text) {
    if (cache_.has(commit_, name)) return true;
    if (cache_.known_absent(commit_, name)) return false;
    const Lookup lookup = remote_.look_up(commit_, name);
    if (lookup.surely_absent) cache_.mark_absent(commit_, name);
    if (lookup.file) store(*lookup.file, holds);
    return lookup.file.has_value();
  }

  void store(const RemoteFile& file, Holds holds) {
    if (holds == Holds::text && file.size > largest_input_file) {
      throw InputError(
          "{} of {} has {} bytes, and the limit for all but weights is {} MiB; name another model or "
          "revision",
          file.name, request_.name_or_path, file.size, largest_input_file >> 20);
    }
    remote_.store(file, cache_);
  }

  const Kind& kind_;
  const HubRequest& request_;
  const HubSettings& settings_;
  ModelCache cache_;
  RemoteModel remote_;
  std::string commit_;
};

fs::path fetch_named(const Kind& kind, const HubRequest& request, const HubSettings& settings,
                     const Environment& environment) {
  const std::string& model = request.name_or_path;
  const ModelCache cache(settings.cache, model);
  const std::optional<std::string> commit = cache.commit_of(request.revision);
  std::optional<std::string> missing = commit ? first_missing(kind, cache, *commit) : "a whole copy";
  if (commit && !request.with_weights && missing != kind.config) missing.reset();

  if (settings.offline_variable) {
    if (!missing) return cache.snapshot(*commit);
    throw InputError(
        "{0} is not a folder, and the cache at {1} lacks {2} of it; {3} forbids downloading, so unset {3} or "
        "name a folder",
        model, settings.cache.string(), *missing, *settings.offline_variable);
  }

  fs::path folder;
  const bool is_fresh = download_or_fall_back(request, settings, !missing, [&](int first_attempts) {
    folder = SnapshotDownload(kind, request, settings, environment).run(first_attempts);
  });
  return is_fresh ? folder : cache.snapshot(*commit);
}

fs::path find_or_fetch(const Kind& kind, const HubRequest& request, const Environment& environment) {
  const std::string& model = request.name_or_path;
  std::error_code error;
  const fs::file_status status = fs::status(model, error);
  if (fs::is_directory(status)) return model;
  if (fs::exists(status)) {
    throw InputError("{} {} is a file; name the folder that holds {}", kind.setting, model, kind.config);
  }
  if (!is_hub_name(model)) {
    throw InputError("{} '{}' is not a folder ({}), nor a hub name such as owner/model", kind.setting, model,
                     error.message());
  }
  if (!stays_inside_folder(request.revision)) {
    throw InputError("the revision '{}' is not the name of a branch, a tag or a commit", request.revision);
  }
  return fetch_named(kind, request, HubSettings(environment), environment);
}

}  // namespace

bool is_hub_name(const std::string& name) {
  const size_t slash = name.find('/');
  return is_name_part(name.substr(0, slash)) &&
         (slash == std::string::npos || is_name_part(name.substr(slash + 1)));
}

fs::path fetch_model(const HubRequest& request, const Environment& environment) {
  return find_or_fetch(model_kind, request, environment);
}

fs::path fetch_adapter(const HubRequest& request, const Environment& environment) {
  fs::path folder = find_or_fetch(adapter_kind, request, environment);
  if (!is_present(folder / adapter_kind.weights) && is_present(folder / pickled_adapter_name))
    refuse_pickled_adapter(request.name_or_path, folder == request.name_or_path);
  return folder;
}

}  // namespace troupe
