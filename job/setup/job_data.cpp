#include "job/setup/job_data.hpp"

#include <spdlog/logger.h>

#include "core/error.hpp"
#include "io/input_file.hpp"
#include "job/setup/job_model.hpp"
#include "model/generator.hpp"

namespace troupe {
namespace {

// A mistyped path should not cost a download.
void check_data_exists(std::string_view setting, const std::string& path) {
  if (path.empty() || is_present(path)) return;
  throw InputError(
      "{} {} is neither a file nor a folder here; troupe reads local data, so save a hub dataset as JSON "
      "Lines first",
      setting, path);
}

}  // namespace

JobData::JobData(const Settings& settings, const JobRequest& request, JobObserver& /*observer*/, Need need) {
  if (!settings.has_training_data() && request.feed == nullptr && request.task == JobTask::train &&
      need == Need::everything)
    throw InputError("dataset_name is missing; give a data file or a folder of them");
  check_data_exists("dataset_name", settings.dataset_name);
  check_data_exists("eval_dataset_name", settings.eval_dataset_name);
}

DatasetRequest JobModel::data_request(const Settings& settings, Split split, const JobRequest& request,
                                      JobObserver& observer) const {
  DatasetRequest asked{options_for(settings, split, context)};
  asked.continues_format_1 = continues_format_1;
  asked.model_folder = tokenizer_folder_;
  asked.vocabulary_size = config.size("vocab_size");
  asked.positions = needs.positions;
  asked.classes = classes_;
  asked.ignores_labels = request.task == JobTask::predict;
  asked.end_ids = stop_ids(sources.model, nullptr);
  asked.threads = available_cores();
  asked.on_progress = [&observer, &request, path = asked.path.string()](int64_t done, int64_t total) {
    report_transfer(observer, request.stop, "Reading " + path, done, total);
  };
  asked.on_warning = [&observer](const std::string& warning) { observer.log().warn(warning); };
  return asked;
}

}  // namespace troupe
