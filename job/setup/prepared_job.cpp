#include "job/setup/prepared_job.hpp"

#include <spdlog/logger.h>

#include <nlohmann/json.hpp>

#include "comm/control/addresses.hpp"
#include "config/generation_shape.hpp"
#include "core/error.hpp"
#include "io/checksum.hpp"
#include "io/data/formats/end_tokens.hpp"
#include "io/data/row_spool.hpp"
#include "io/hub/sha256.hpp"
#include "job/output/checkpoint_store.hpp"
#include "job/output/output_folder.hpp"
#include "job/output/resumption.hpp"
#include "job/rewards/job_rewards.hpp"
#include "job/setup/job_summary.hpp"
#include "job/setup/layout_search.hpp"
#include "job/setup/objective_workload.hpp"
#include "job/setup/speed_settings.hpp"
#include "model/families/families.hpp"
#include "model/plan/rank_plan.hpp"
#include "model/sampling/stop_ids.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

DType export_dtype(const Settings& settings, const JobModel& model) {
  if (!settings.save_dtype.empty()) return dtype_named(settings.save_dtype).value();
  return settings.dtype() == DType::f32 ? DType::f32 : model.starting_weights().stored_dtype();
}

// A run from format 1 is treated as such only while it stays on its own rows.
std::unique_ptr<JobInputs> read_inputs(const JobSetup& setup, const JobRequest& request,
                                       const fs::path& output, JobObserver& observer) {
  InputOptions options{
      .scratch = OutputFolder::staging_in(output),
      .token_cache = OutputFolder::tokens_in(output) / fmt::format("machine-{}", setup.launch.machine),
      .continues_format_1 = setup.format_1_rows.has_value()};
  auto inputs = std::make_unique<JobInputs>(setup.settings, request, options, observer);
  if (!options.continues_format_1 || !setup.settings.resume_with_changes || inputs->fed ||
      setup.format_1_rows == std::to_string(inputs->rows->train_store().rows()))
    return inputs;
  inputs.reset();
  options.continues_format_1 = false;
  return std::make_unique<JobInputs>(setup.settings, request, options, observer);
}

control::Completing completing_for(const JobRequest& request, const Settings& settings,
                                   const JobInputs& inputs) {
  if (!inputs.completes_rows && settings.goal() != Goal::grpo) return {};
  std::vector<int32_t> stops = inputs.counts.end_targets;
  for (const fs::path& folder : {inputs.sources.model, inputs.sources.adapter}) {
    if (!folder.empty()) std::ranges::copy(stop_ids(folder, nullptr), std::back_inserter(stops));
  }
  if (const std::optional<int32_t> eos = end_tokens_in(inputs.tokenizer_folder()).eos) stops.push_back(*eos);
  return {inputs.longest_sequence(settings), request.stop_ids.value_or(stops), request.on_tokens != nullptr};
}

}  // namespace

PreparedJob::PreparedJob(const JobSetup& setup, const JobRequest& request, const fs::path& output,
                         JobObserver& observer, const ChooseCheckpoint& choose_checkpoint)
    : setup_(setup),
      own_inputs_(read_inputs(setup, request, output, observer)),
      inputs_(*own_inputs_),
      output_(output),
      description_(request.task == JobTask::train ? describe_run(setup.settings, inputs_) : Manifest{}),
      export_dtype_(export_dtype(setup.settings, inputs_)),
      reserved_memory_(setup.launch.machine == 0
                           ? reward_model_bytes(setup, request, OutputFolder::staging_in(output), observer)
                           : 0),
      limit_(MemoryLimit::of(hardware(), setup.ranks_on_host(), setup.gpus_in_use())),
      workload_(with_largest_sampler(
          inputs_.workload_for(setup.settings, origin_for(choose_checkpoint, observer.log())), inputs_,
          setup.settings, limit_)),
      common_{.settings = setup.given,
              .model_folder = inputs_.sources.model,
              .model_config = inputs_.config.json().dump(),
              .adapter = encode_adapter(inputs_.lora()),
              .adapter_folder = inputs_.sources.adapter,
              .model_files = inputs_.sources.model_files,
              .adapter_files = inputs_.sources.adapter_files,
              .new_head = inputs_.sources.new_head,
              .export_folder = OutputFolder::staging_in(output),
              .saving_folder = OutputFolder::saving_in(output),
              .gradient_folder = request.gradient_folder,
              .rows_are_fed = inputs_.fed.has_value(),
              .predicts = request.task == JobTask::predict,
              .completing = completing_for(request, setup.settings, inputs_)},
      schedule_(setup.settings, workload_) {
  if (workload_.origin.step > schedule_.steps()) {
    throw InputError(
        "the checkpoint is at step {}, but the job ends at step {}; raise max_steps or num_train_epochs",
        workload_.origin.step, schedule_.steps());
  }
  if (setup.settings.is_elastic() && !request.rank_program.empty()) {
    throw InputError(
        "min_processes is {}, but a job with hooks keeps its {} ranks, since their groups name ranks; drop "
        "it",
        setup.settings.fewest_ranks(), setup.settings.num_processes);
  }
  if (!setup.starts_short())
    spare_memory_ = check_fit(!request.rank_program.empty() || !request.gradient_folder.empty());
  if (workload_.trains && inputs_.needs.classes == 0) setup.report_defaults(observer.log());
}

// Only machine 0 chooses, so it alone need check what a new run would learn.
Cursor PreparedJob::origin_for(const ChooseCheckpoint& choose_checkpoint, spdlog::logger& log) const {
  if (!choose_checkpoint) return {};
  const Manifest* checkpoint = choose_checkpoint(description_);
  if (checkpoint != nullptr) return origin_in(*checkpoint, description_, setup_.settings, inputs_, log);
  if (inputs_.rows->trains() && setup_.settings.goal() != Goal::grpo) inputs_.check_targets();
  return {};
}

void PreparedJob::begin_attempt(const machines::StartRanks& start) {
  reads_starting_weights_ =
      !start.resumption.has_state() || inputs_.lora() || setup_.settings.has_reference();
  if (!std::exchange(has_begun_, true)) return inputs_.reader.keep_entries();
  if (reads_starting_weights_) inputs_.weights->check_values();
}

void PreparedJob::check_loaded_weights() {
  if (reads_starting_weights_) inputs_.weights->check_if_written();
}

// Hooks get a copy of the gradient, which no plan counts.
int64_t PreparedJob::check_fit(bool has_hooks) const {
  const Settings& settings = setup_.settings;
  const MemoryLimit& limit = limit_;
  const MemoryUse use = largest_memory(inputs_.model, settings, workload_, limit.capability);
  const std::optional<std::string> objection = limit.objection_to(use);
  if (objection && inputs_.completes_rows)
    throw InputError(
        "the job cannot fit: {}. Ask for fewer new tokens, pass --load_in_4bit, or use more ranks with "
        "tensor_parallel_size",
        *objection);
  if (objection && !workload_.trains)
    throw InputError(
        "the job cannot fit: {}. Lower per_device_eval_batch_size, or use more ranks with zero_stage 3",
        *objection);
  if (objection)
    throw InputError("the job cannot fit: {}. {}{}", *objection,
                     advice_from(propose_layouts(inputs_, settings, workload_, limit), setup_.resolved),
                     inputs_.advice_on_length(settings));
  const int64_t copy = has_hooks ? inputs_.parameters.trained_count() * size_of(DType::f32) : 0;
  return limit.usable_on_device() - use.on_device() - copy;
}

machines::Hardware PreparedJob::hardware() const {
  machines::Hardware hardware = setup_.hardware();
  hardware.reserved_memory = reserved_memory_;
  return hardware;
}

std::optional<Layout> PreparedJob::layout_for(int64_t ranks, const MemoryLimit& limit) {
  return layout_on(ranks, setup_.given, inputs_, workload_.origin, limit);
}

GivenSettings PreparedJob::settings_for_ranks(const Layout& layout) const {
  GivenSettings given = layout.settings;
  if (!setup_.gpus.empty())
    given.merge(
        speed_settings_for(inputs_.model, parse_settings(given), layout.workload, layout.spare_memory));
  return given;
}

int64_t PreparedJob::threads_for(int64_t ranks_on_machine) const {
  return setup_.settings.cpu_threads.value_or(
      std::max<int64_t>(1, available_cores() / (ranks_on_machine * setup_.launch.machines_on_host)));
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
      {"the fingerprint of the weights",
       inputs_.weights->model_fingerprint() + inputs_.weights->adapter_fingerprint()},
      {"the data of dataset_name", data(0)},
      {"the data of eval_dataset_name", data(1)}};
}

control::Assignment PreparedJob::assignment(int64_t rank, const machines::StartRanks& start,
                                            const Mesh& mesh) const {
  control::Assignment assignment = common_;
  if (!start.gpus.empty()) assignment.gpu = start.gpus.at(rank);
  assignment.settings = start.settings;
  assignment.threads = threads_for(start.ranks_on(setup_.launch.machine).size());
  assignment.transport = start.transport;
  assignment.kernel_faults = start.kernel_faults;
  assignment.workload = start.workload;
  assignment.resumption = start.resumption;
  if (!start.resumption.checkpoint.empty())
    assignment.resumption.checkpoint = output_ / start.resumption.checkpoint;
  assignment.address = own_address_towards(start.main_address);
  if (start.workload.round_documents > 0 || mesh.axis(GroupKind::batch, rank).index == 0) {
    for (const TokenStore& store : inputs_.rows->stores())
      assignment.stores.push_back(store.file().descriptor());
  }
  return assignment;
}

void PreparedJob::check_export() const {
  const TensorFiles files(common_.export_folder);
  for (const TensorInfo& tensor : inputs_.parameters.tensors()) {
    if (files.info(tensor.name).shape != tensor.shape)
      throw RunError("{} has another shape in {} than was written; check the disk", tensor.name,
                     common_.export_folder);
  }
}

int64_t PreparedJob::state_bytes() const {
  return (1 + setup_.settings.moments()) * size_of(DType::f32) * inputs_.parameters.trained_count();
}

int64_t PreparedJob::checkpoint_bytes(bool only_model) const {
  int64_t bytes = (only_model ? size_of(export_dtype_) * inputs_.parameters.trained_count() : state_bytes()) +
                  outline().unchanged_bytes();
  for (const auto& [name, text] : outline().files) bytes += std::ssize(text);
  return bytes;
}

std::string PreparedJob::rows_of(int64_t step) {
  Range positions = schedule_.training_batch(step).rows;
  if (setup_.settings.goal() == Goal::grpo) {
    const GenerationShape shape(setup_.settings);
    const int64_t first = positions.begin / (shape.steps() * shape.batch) * shape.completions +
                          positions.begin % shape.completions;
    positions = {first / shape.group, ceil_div(first + shape.batch, shape.group)};
  }
  if (inputs_.fed) return fmt::format("the fed rows {} to {}", positions.begin + 1, positions.end);
  return inputs_.places.describe(inputs_.rows->whole_rows_at(schedule_.epoch_of(step), positions));
}

std::unique_ptr<RowSpool> PreparedJob::open_spool(const JobRequest& request, JobObserver& observer) {
  const Settings& settings = setup_.settings;
  using Earlier = RowSpool::Earlier;
  const std::string& resumed = settings.resume_from_checkpoint;
  const bool goes_on = resumed == "latest" || CheckpointStore::continues_in_place(settings) ||
                       (!resumed.empty() && !settings.overwrite_output_dir);
  const Earlier otherwise = settings.overwrite_output_dir ? Earlier::discard : Earlier::refuse;
  return std::make_unique<RowSpool>(inputs_.data_request(settings, Split::training, request, observer),
                                    output_, *inputs_.fed, Range{workload_.origin.rows, workload_.train_rows},
                                    goes_on ? Earlier::take_up : otherwise);
}

void PreparedJob::describe(spdlog::logger& log) const {
  const Settings& settings = setup_.settings;
  log.info(model_line(settings, inputs_));
  if (workload_.trains) log.info(data_line(settings, inputs_, workload_));
  const std::string where =
      setup_.launch.machines > 1 ? fmt::format(" on each of {} machines", setup_.launch.machines) : "";
  if (setup_.gpus.empty()) {
    log.info("Device: the CPU in {}{}; threads per rank: {}", name_of(settings.dtype()), where,
             threads_for(setup_.ranks_per_machine()));
  } else {
    log.info("Device: {} x {} in {}{}", std::min(std::ssize(setup_.gpus), setup_.ranks_per_machine()),
             setup_.gpus[0].name, name_of(settings.dtype()), where);
    if (setup_.resolved.at("bf16").origin == "the checkpoint")
      log.info(
          "Note:   the run goes on in float32, as its checkpoint names no other type; --bf16 would be "
          "several times faster");
  }
  log.info(layout_line(settings));
  if (workload_.trains) log.info(batch_line(settings, schedule_));
  if (workload_.sampler.sequences > 0) log.info(sampler_line(workload_));
}

}  // namespace troupe
