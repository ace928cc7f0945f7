#include "actors/service/job_inputs.hpp"

#include <spdlog/logger.h>

#include "core/error.hpp"
#include "io/hub/hub.hpp"
#include "model/families.hpp"
#include "model/generator.hpp"
#include "model/model_folder.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// A mistyped path should not cost a download.
void check_data_exists(std::string_view setting, const std::string& path) {
  std::error_code ignored;
  if (path.empty() || fs::exists(path, ignored)) return;
  throw InputError(
      "{} {} is neither a file nor a folder here; troupe reads local data, so save a hub dataset as JSON "
      "Lines first",
      setting, path);
}

// Transfers are the slow part of preparing, so they are where a request to stop is heard.
void report_transfer(JobObserver& observer, const std::stop_token& stop, const std::string& what,
                     int64_t done, int64_t total) {
  if (stop.stop_requested()) throw JobStopped();
  observer.on_transfer(what, done, total);
}

fs::path find_model_of(const Settings& settings, const JobRequest& request, JobObserver& observer,
                       Need need) {
  if (settings.dataset_name.empty() && need == Need::everything)
    throw InputError("dataset_name is missing; give a JSON Lines file or a folder of them");
  check_data_exists("dataset_name", settings.dataset_name);
  check_data_exists("eval_dataset_name", settings.eval_dataset_name);
  return find_model(settings.model_name_or_path, settings.model_revision, request.environment, observer,
                    request.stop, need);
}

ModelConfig read_config(const fs::path& folder, std::optional<int64_t> layers) {
  const ModelConfig config = ModelConfig::read(folder / "config.json");
  return layers ? config.with_layers(*layers) : config;
}

BatchShape full_rows(int64_t rows, int64_t length) {
  return {rows * length, rows, rows * (length - 1), length};
}

}  // namespace

fs::path find_model(const std::string& name_or_path, const std::string& revision,
                    const Environment& environment, JobObserver& observer, const std::stop_token& stop,
                    Need need) {
  return fetch_model(
      {
          .name_or_path = name_or_path,
          .revision = revision,
          .with_weights = need == Need::everything,
          .on_progress =
              [&](const std::string& file, int64_t done, int64_t total) {
                report_transfer(observer, stop, "Downloading " + file, done, total);
              },
          .on_warning = [&](const std::string& warning) { observer.log().warn(warning); },
          .before_download =
              [](const fs::path& folder) { make_model(ModelConfig::read(folder / "config.json")); },
      },
      environment);
}

JobInputs::JobInputs(const Settings& settings, const JobRequest& request, const fs::path& scratch,
                     JobObserver& observer, Need need)
    : folder(find_model_of(settings, request, observer, need)),
      config(read_config(folder, request.layers)),
      model(make_model(config)),
      parameters(parameters_of(model)) {
  if (need == Need::no_rows) return;
  const Mesh mesh(settings);
  parameters_of(model, mesh.axis(GroupKind::tensor, 0), mesh.axis(GroupKind::sequence, 0));
  if (need == Need::everything) {
    const std::vector<std::string> unused = check_weights(folder, parameters);
    if (!unused.empty() && !request.layers) {
      observer.log().warn(
          "{} tensors in {}, such as {}, have no place in the model that config.json describes, and will not "
          "be saved",
          unused.size(), folder.string(), unused.front());
    }
  }
  if (settings.dataset_name.empty()) return;

  std::vector<TokenStore> stores;
  for (const std::string& path : {settings.dataset_name, settings.eval_dataset_name}) {
    if (path.empty()) continue;
    DatasetRequest data = data_request(settings, path, request, observer);
    data.scratch_folder = scratch;
    data.places = stores.empty() ? &places : nullptr;
    stores.push_back(read_dataset(data));
  }
  rows.emplace(settings, std::move(stores));
}

DatasetRequest JobInputs::data_request(const Settings& settings, const std::string& path,
                                       const JobRequest& request, JobObserver& observer) const {
  DatasetRequest data = request_for(settings, path);
  data.model_folder = folder;
  data.vocabulary_size = config.size("vocab_size");
  data.end_ids = stop_ids(folder, nullptr);
  data.threads = available_cores();
  data.on_progress = [&observer, &request, path](int64_t done, int64_t total) {
    report_transfer(observer, request.stop, "Reading " + path, done, total);
  };
  data.on_warning = [&observer](const std::string& warning) { observer.log().warn(warning); };
  data.on_counts = [&observer](const std::string& line) { observer.log().info(line); };
  return data;
}

Workload JobInputs::workload_for(const Settings& settings, Cursor origin) {
  Workload workload = workload_bound_for(settings);
  workload.origin = origin;
  if (rows) workload.train_capacity = rows->train_capacity({settings, workload});
  // Planning takes time in proportion to the tokens, and kernels index them with 32 bits.
  constexpr int64_t most_tokens = 1 << 24;
  const int64_t tokens = workload.train_capacity.widened(workload.eval_capacity).tokens;
  if (tokens > most_tokens) {
    throw InputError(
        "a micro-batch would have {} tokens, and {} is the most; lower max_length, or lower "
        "per_device_train_batch_size and raise gradient_accumulation_steps",
        tokens, most_tokens);
  }
  return workload;
}

Workload JobInputs::workload_bound_for(const Settings& settings) const {
  const Mesh mesh(settings);
  const int64_t micro_batch = settings.per_device_train_batch_size;
  if (!rows) {
    const bool evaluates = settings.eval_split > 0 || !settings.eval_dataset_name.empty();
    const int64_t held_out = evaluates ? settings.per_device_eval_batch_size : 0;
    return {micro_batch * settings.gradient_accumulation_steps * mesh.data_size(), held_out,
            full_rows(micro_batch, settings.max_length),
            evaluates ? full_rows(held_out, settings.max_length) : BatchShape{}};
  }
  const int64_t train_rows = rows->train_row_count();
  const int64_t eval_rows = std::ssize(rows->eval_rows());
  return {train_rows, eval_rows, rows->capacity_in_any_order(micro_batch),
          rows->eval_capacity({settings, mesh, train_rows, eval_rows})};
}

}  // namespace troupe
