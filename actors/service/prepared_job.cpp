#include "actors/service/prepared_job.hpp"

#include <spdlog/logger.h>

#include <nlohmann/json.hpp>

#include "actors/service/checkpoint_shelf.hpp"
#include "actors/service/job_summary.hpp"
#include "actors/service/layout_search.hpp"
#include "actors/service/output_folder.hpp"
#include "actors/service/resumption.hpp"
#include "comm/addresses.hpp"
#include "core/error.hpp"
#include "io/checksum.hpp"
#include "io/data/row_spool.hpp"
#include "io/hub/sha256.hpp"
#include "model/plan/rank_plan.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

DType export_dtype(const Settings& settings, const JobModel& model) {
  if (!settings.save_dtype.empty()) return dtype_named(settings.save_dtype).value();
  return settings.dtype() == DType::f32 ? DType::f32 : model.starting_weights().stored_dtype();
}

}  // namespace

PreparedJob::PreparedJob(const JobSetup& setup, const JobRequest& request, const fs::path& output,
                         JobObserver& observer, const Manifest* checkpoint)
    : setup_(setup),
      inputs_(setup.settings, request, OutputFolder::staging_in(output), observer),
      output_(output),
      workload_(inputs_.workload_for(setup.settings,
                                     checkpoint != nullptr
                                         ? origin_in(*checkpoint, setup.settings, inputs_, observer.log())
                                         : Cursor{})),
      common_{.settings = setup.given,
              .model_folder = inputs_.sources.model,
              .model_config = inputs_.config.json().dump(),
              .adapter = encode_adapter(inputs_.lora()),
              .adapter_folder = inputs_.sources.adapter,
              .export_folder = OutputFolder::staging_in(output),
              .saving_folder = OutputFolder::saving_in(output),
              .gradient_folder = request.gradient_folder,
              .threads = setup.settings.cpu_threads.value_or(
                  std::max<int64_t>(1, available_cores() / setup.ranks_on_host())),
              .rows_are_fed = inputs_.fed.has_value()},
      timetable_(setup.settings, workload_) {
  if (workload_.origin.step > timetable_.steps()) {
    throw InputError(
        "the checkpoint is at step {}, but the job ends at step {}; raise max_steps or num_train_epochs",
        workload_.origin.step, timetable_.steps());
  }
  check_fit();
}

void PreparedJob::check_fit() const {
  const Settings& settings = setup_.settings;
  const MemoryLimit limit = MemoryLimit::of(setup_);

  if (const std::optional<std::string> objection =
          limit.objection_to(largest_memory(inputs_.model, settings, workload_)))
    throw InputError("the job cannot fit: {}. {}", *objection,
                     advice_from(propose_layouts(inputs_, settings, workload_, limit), setup_.resolved));
}

machines::Facts PreparedJob::facts() const {
  const auto brief = [](std::string digest) { return digest.erase(16); };
  const auto data = [&](size_t index) -> std::string {
    const std::vector<TokenStore>& stores = inputs_.rows->stores();
    return index < stores.size() ? fmt::format("{} rows with the fingerprint {}", stores[index].rows(),
                                               checksum_text(stores[index].fingerprint()))
                                 : "absent";
  };
  return {
      {"the fingerprint of config.json",
       brief(fmt::format("{:02x}", fmt::join(sha256_digest(common_.model_config + common_.adapter), "")))},
      {"the fingerprint of the weights", inputs_.starting_weights().fingerprint()},
      {"the data of dataset_name", data(0)},
      {"the data of eval_dataset_name", data(1)}};
}

control::Assignment PreparedJob::assignment(int64_t rank, const machines::StartRanks& start) const {
  control::Assignment assignment = common_;
  if (!start.gpus.empty()) assignment.gpu = start.gpus.at(rank);
  assignment.transport = start.transport;
  assignment.workload = start.workload;
  assignment.resumption = start.resumption;
  if (!start.resumption.checkpoint.empty())
    assignment.resumption.checkpoint = output_ / start.resumption.checkpoint;
  assignment.address = own_address_towards(start.main_address);
  if (setup_.mesh.axis(GroupKind::batch, rank).index == 0) {
    for (const TokenStore& store : inputs_.rows->stores())
      assignment.stores.push_back(store.file().descriptor());
  }
  return assignment;
}

void PreparedJob::lay_out_model(const fs::path& folder) const {
  inputs_.lay_out(export_dtype(setup_.settings, inputs_), folder);
}

void PreparedJob::check_export() const {
  const TensorFiles files(common_.export_folder);
  for (const TensorInfo& tensor : inputs_.parameters.tensors()) {
    if (files.info(tensor.name).shape != tensor.shape)
      throw RunError("{} has another shape in {} than was written; check the disk", tensor.name,
                     common_.export_folder);
  }
}

int64_t PreparedJob::checkpoint_bytes(bool only_model) const {
  const Settings& settings = setup_.settings;
  const int64_t each =
      only_model ? size_of(export_dtype(settings, inputs_)) : (1 + settings.moments()) * size_of(DType::f32);
  return each * inputs_.parameters.trained_count();
}

std::string PreparedJob::rows_of(int64_t step) {
  const Range positions = timetable_.training_deal(step).rows;
  if (inputs_.fed) return fmt::format("the fed rows {} to {}", positions.begin + 1, positions.end);
  return inputs_.places.describe(inputs_.rows->documents_at(timetable_.epoch_of(step), positions));
}

std::unique_ptr<RowSpool> PreparedJob::open_spool(const JobRequest& request, JobObserver& observer) {
  const Settings& settings = setup_.settings;
  using Earlier = RowSpool::Earlier;
  const std::string& resumed = settings.resume_from_checkpoint;
  const bool goes_on = resumed == "latest" || CheckpointShelf::continues_in_place(settings) ||
                       (!resumed.empty() && !settings.overwrite_output_dir);
  const Earlier otherwise = settings.overwrite_output_dir ? Earlier::discard : Earlier::refuse;
  return std::make_unique<RowSpool>(inputs_.data_request(settings, "", request, observer), output_,
                                    *inputs_.fed, Range{workload_.origin.rows, workload_.train_rows},
                                    goes_on ? Earlier::take_up : otherwise);
}

void PreparedJob::describe(spdlog::logger& log) const {
  const Settings& settings = setup_.settings;
  log.info(model_line(settings, inputs_));
  log.info(data_line(settings, workload_));
  const std::string where =
      setup_.launch.machines > 1 ? fmt::format(" on each of {} machines", setup_.launch.machines) : "";
  if (setup_.gpus.empty()) {
    log.info("Device: the CPU in {}{}; threads per rank: {}", name_of(settings.dtype()), where,
             common_.threads);
  } else {
    log.info("Device: {} x {} in {}{}", std::min(std::ssize(setup_.gpus), setup_.ranks_per_machine()),
             setup_.gpus[0].name, name_of(settings.dtype()), where);
  }
  log.info(layout_line(settings));
  log.info(batch_line(settings, timetable_));
}

}  // namespace troupe
