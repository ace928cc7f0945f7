#include "job/setup/model_finder.hpp"

#include <spdlog/logger.h>

#include "core/error.hpp"
#include "io/checkpoint/piece_files.hpp"
#include "io/checkpoint/weight_copy.hpp"
#include "io/input_file.hpp"
#include "io/weights/tensor_names.hpp"
#include "job/job_request.hpp"
#include "job/output/output_folder.hpp"
#include "model/families/families.hpp"
#include "model/weights/model_folder.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// A checkpoint of save_only_model is a model's folder already.
bool holds_only_pieces(const fs::path& folder) {
  return is_present(folder / Manifest::file_name) && !is_present(folder / "config.json") &&
         !is_present(folder / adapter_config_name);
}

// The folder in which a model's or an adapter's config lies.
fs::path config_folder_of(const fs::path& folder) {
  if (!holds_only_pieces(folder)) return folder;
  if (!is_present(ModelOutline::folder_in(folder)) && Manifest::read(folder).is_of_format_1()) {
    throw InputError(
        "{} is a checkpoint of format 1, which has no config or tokenizer; run its job with "
        "--resume_from_checkpoint {} and --max_steps {} to get its model",
        folder.string(), folder.string(), Manifest::read(folder).cursor.step);
  }
  return ModelOutline::folder_in(folder);
}

bool holds_adapter(const fs::path& folder) {
  const fs::path configs = config_folder_of(folder);
  return is_present(configs / adapter_config_name) && !is_present(configs / "config.json");
}

}  // namespace

void report_transfer(JobObserver& observer, const std::stop_token& stop, const std::string& what,
                     int64_t done, int64_t total) {
  if (stop.stop_requested()) throw JobStopped();
  observer.on_transfer(what, done, total);
}

HubRequest hub_request(const std::string& name_or_path, JobObserver& observer, const std::stop_token& stop) {
  return {.name_or_path = name_or_path,
          .on_progress =
              [&](const std::string& file, int64_t done, int64_t total) {
                report_transfer(observer, stop, "Downloading " + file, done, total);
              },
          .on_warning = [&](const std::string& warning) { observer.log().warn(warning); },
          .on_waiting =
              [&] {
                if (stop.stop_requested()) throw JobStopped();
              }};
}

void export_checkpoint(const fs::path& checkpoint, const fs::path& target, JobObserver& observer,
                       const std::stop_token& stop) {
  if (!is_present(checkpoint / Manifest::file_name))
    throw InputError("{} has no {}; name a folder such as output_dir/checkpoint-500", checkpoint.string(),
                     Manifest::file_name);
  const Manifest manifest = Manifest::read(checkpoint);
  if (!holds_only_pieces(checkpoint)) {
    const TensorFiles checked(checkpoint);
    for (const fs::directory_entry& entry : fs::directory_iterator(checkpoint)) {
      if (is_model_file(entry.path().filename()))
        fs::copy(entry, target / entry.path().filename(), fs::copy_options::recursive);
    }
    return;
  }
  config_folder_of(checkpoint);
  const ModelOutline outline = ModelOutline::read(checkpoint);
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const TensorInfo& tensor : outline.tensors) shapes[current_name(tensor.name)] = tensor.shape;
  if (shapes != manifest.shapes)
    throw InputError("{} lists other tensors than the manifest; use another checkpoint",
                     ModelOutline::folder_in(checkpoint).string());
  try {
    PieceReader(checkpoint, manifest.pieces).verify([&](int64_t done, int64_t total) {
      report_transfer(observer, stop, "Checking " + checkpoint.string(), done, total);
    });
  } catch (const RunError& unreadable) {
    throw InputError("{}", unreadable.what());
  }
  outline.lay_out(target);
  copy_weights(checkpoint, manifest, target);
}

ModelNames ModelFinder::completed(ModelNames names) {
  if (names.adapter.empty() && !names.model.empty() && holds_adapter(names.model))
    std::swap(names.model, names.adapter);
  if (!names.model.empty()) return names;
  if (names.adapter.empty())
    throw InputError("model_name_or_path is missing; give a model, an adapter or a checkpoint");
  const fs::path folder =
      holds_adapter(names.adapter) ? config_folder_of(names.adapter) : find_adapter(names.adapter);
  const ModelConfig config = ModelConfig::read(folder / adapter_config_name);
  names.model = config.text("base_model_name_or_path", "");
  if (names.model.empty())
    config.refuse("base_model_name_or_path", "name the adapter's model with --model_name_or_path");
  return names;
}

WeightSources ModelFinder::find(const ModelNames& names, Need need) {
  WeightSources sources;
  std::optional<std::string> revision;
  if (!names.adapter.empty()) {
    sources.adapter = find_adapter(names.adapter);
    revision = base_revision(sources.adapter, names.model);
  }
  sources.model =
      find_model(names.model, names.revision.empty() ? revision.value_or("main") : names.revision, need);
  return sources;
}

fs::path ModelFinder::find_model(const std::string& name, const std::string& revision, Need need) {
  if (holds_adapter(name)) {
    throw InputError(
        "{} holds an adapter, not a model; to train it further pass it as adapter_name_or_path beside its "
        "model, or make a model of it with `troupe merge`",
        name);
  }
  if (holds_only_pieces(name)) return need == Need::everything ? exported(name) : config_folder_of(name);
  if (!is_present(fs::path(name) / "config.json") && OutputFolder::is_half_published(name)) {
    throw InputError(
        "a job was killed while it moved its model into {}; repeat that job, or move the files of "
        "trained-model there",
        name);
  }
  HubRequest request = hub_request(name, observer_, stop_);
  request.revision = revision;
  request.with_weights = need == Need::everything;
  request.before_download = [](const fs::path& folder) {
    make_model(ModelConfig::read(folder / "config.json"));
  };
  return fetch_model(request, hub_);
}

fs::path ModelFinder::find_adapter(const std::string& name) {
  if (!holds_only_pieces(name)) return fetch_adapter(hub_request(name, observer_, stop_), hub_);
  if (!holds_adapter(name))
    throw InputError("{} is a checkpoint of a whole model, not of an adapter; give it as model_name_or_path",
                     name);
  return exported(name);
}

fs::path ModelFinder::exported(const fs::path& checkpoint) {
  const fs::path& folder = exports_.emplace_back(scratch_).path();
  export_checkpoint(checkpoint, folder, observer_, stop_);
  return folder;
}

}  // namespace troupe
