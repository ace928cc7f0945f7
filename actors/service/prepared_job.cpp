#include "actors/service/prepared_job.hpp"

#include <spdlog/logger.h>

#include "actors/service/hardware.hpp"
#include "config/rate_schedule.hpp"
#include "core/error.hpp"
#include "io/data/dataset.hpp"
#include "io/hub/hub.hpp"
#include "model/families.hpp"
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

GivenSettings with_default_ranks(GivenSettings given, int64_t gpus) {
  if (gpus > 0) given.try_emplace("num_processes", GivenValue{std::to_string(gpus), "the number of GPUs"});
  return given;
}

DType export_dtype(const Settings& settings, const fs::path& source, const Parameters& parameters) {
  if (!settings.save_dtype.empty()) return dtype_named(settings.save_dtype).value();
  return settings.dtype() == DType::f32 ? DType::f32 : stored_dtype(source, parameters);
}

// Transfers are the slow part of preparing, so they are where a request to stop is heard.
void report_transfer(JobObserver& observer, const std::stop_token& stop, const std::string& what,
                     int64_t done, int64_t total) {
  if (stop.stop_requested()) throw JobStopped();
  observer.on_transfer(what, done, total);
}

}  // namespace

fs::path find_model(const std::string& name_or_path, const std::string& revision,
                    const Environment& environment, JobObserver& observer, const std::stop_token& stop) {
  return fetch_model(
      {
          .name_or_path = name_or_path,
          .revision = revision,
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

PreparedJob::PreparedJob(const JobRequest& request, JobObserver& observer)
    : gpus_(choose_gpus(request, observer.log())),
      given_(with_default_ranks(request.settings, gpus())),
      settings_(parse_settings(given_)),
      mesh_(settings_),
      output_(settings_.output_dir, settings_.overwrite_output_dir),
      staging_(output_.staging()) {
  check_data_exists("dataset_name", settings_.dataset_name);
  check_data_exists("eval_dataset_name", settings_.eval_dataset_name);
  make_rate_schedule(settings_, 0, 1);

  const fs::path folder = find_model(settings_.model_name_or_path, settings_.model_revision,
                                     request.environment, observer, request.stop);
  const ModelConfig config = ModelConfig::read(folder / "config.json");
  const Model model = make_model(config);
  parameters_of(model, mesh_.axis(GroupKind::tensor, 0));
  parameters_ = parameters_of(model);
  const std::vector<std::string> unused = check_weights(folder, parameters_);
  if (!unused.empty()) {
    observer.log().warn(
        "{} tensors in {}, such as {}, have no place in the model that config.json describes, and will not "
        "be saved",
        unused.size(), folder.string(), unused.front());
  }

  assignment_ = {
      .settings = given_,
      .model_folder = folder,
      .export_folder = staging_,
      .threads = settings_.cpu_threads.value_or(std::max<int64_t>(1, available_cores() / mesh_.ranks()))};
  read_data(config.size("vocab_size"), observer, request.stop);
  prepare_export(folder, config, parameters_, export_dtype(settings_, folder, parameters_), staging_);
  if (!settings_.trace.empty()) trace_.emplace(settings_.trace);
  describe(observer.log());
}

void PreparedJob::read_data(int64_t vocabulary_size, JobObserver& observer, const std::stop_token& stop) {
  std::vector<TokenStore> stores;
  for (const std::string& path : {settings_.dataset_name, settings_.eval_dataset_name}) {
    if (path.empty()) continue;
    stores.push_back(read_dataset({
        .path = path,
        .model_folder = assignment_.model_folder,
        .scratch_folder = staging_,
        .vocabulary_size = vocabulary_size,
        .max_length = settings_.max_length,
        .text_field = settings_.dataset_text_field,
        .completion_only_loss = settings_.completion_only_loss,
        .threads = available_cores(),
        .on_progress =
            [&](int64_t done, int64_t total) {
              report_transfer(observer, stop, "Reading " + path, done, total);
            },
        .on_warning = [&](const std::string& warning) { observer.log().warn(warning); },
    }));
  }
  rows_.emplace(settings_, std::move(stores));
  assignment_.train_rows = rows_->train_row_count();
  assignment_.eval_rows = std::ssize(rows_->eval_rows());
  timetable_.emplace(settings_, mesh_, assignment_.train_rows, assignment_.eval_rows);
  assignment_.train_capacity = rows_->train_capacity(*timetable_);
  assignment_.eval_capacity = rows_->eval_capacity(*timetable_);
  // Kernels index a micro-batch's tokens with 32 bits.
  const int64_t tokens = assignment_.train_capacity.widened(assignment_.eval_capacity).tokens;
  if (tokens > std::numeric_limits<int32_t>::max()) {
    throw InputError(
        "a micro-batch would have {} tokens; lower per_device_train_batch_size and raise "
        "gradient_accumulation_steps",
        tokens);
  }
}

void PreparedJob::describe(spdlog::logger& log) const {
  int64_t size = 0;
  for (const Parameter& parameter : parameters_.all) size += parameter.rows * parameter.cols;
  log.info("Model:  {}, {:.1f}M parameters", settings_.model_name_or_path, static_cast<double>(size) / 1e6);
  log.info("Data:   {} training rows, {} held out; at most {} tokens in a micro-batch",
           assignment_.train_rows, assignment_.eval_rows, assignment_.train_capacity.tokens);
  if (gpus_.empty()) {
    log.info("Device: the CPU in {}; threads per rank: {}", name_of(settings_.dtype()), assignment_.threads);
  } else {
    log.info("Device: {} x {} in {}", std::min(gpus(), mesh_.ranks()), gpus_[0].name,
             name_of(settings_.dtype()));
  }
  log.info("Layout: {} data x {} tensor ranks, ZeRO stage {}", mesh_.data_size(), mesh_.tensor_size(),
           settings_.zero_stage);
  log.info("Batch:  {} rows = {} per device x {} accumulated x {} data ranks; {} steps",
           timetable_->global_batch(), settings_.per_device_train_batch_size,
           settings_.gradient_accumulation_steps, mesh_.data_size(), timetable_->steps());
}

control::Assignment PreparedJob::assignment(int64_t rank) const {
  control::Assignment assignment = assignment_;
  if (!gpus_.empty()) assignment.gpu = static_cast<int>(rank % gpus());
  if (mesh_.axis(GroupKind::batch, rank).index == 0) {
    for (const TokenStore& store : rows_->stores()) assignment.stores.push_back(store.file().descriptor());
  }
  return assignment;
}

void PreparedJob::publish() {
  check_weights(staging_, parameters_);
  output_.publish();
}

}  // namespace troupe
