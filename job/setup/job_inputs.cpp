#include "job/setup/job_inputs.hpp"

#include <spdlog/logger.h>

#include "core/error.hpp"
#include "io/data/formats/end_tokens.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/unicode.hpp"
#include "job/setup/objective_workload.hpp"
#include "model/families/families.hpp"
#include "model/weights/untrained_tokens.hpp"

namespace troupe {
namespace {

BatchShape full_rows(int64_t rows, int64_t length, const RowNeeds& needs) {
  if (needs.positions > 0) length = std::min(length, needs.positions);
  return {rows * length, rows, needs.classes > 0 ? rows : rows * (length - 1), length};
}

}  // namespace

JobInputs::JobInputs(const Settings& settings, const JobRequest& request, const InputOptions& options,
                     JobObserver& observer)
    : JobModel(settings, request, options, observer),
      completes_rows(request.task == JobTask::predict && needs.classes == 0) {
  if (request.feed != nullptr && settings.goal() != Goal::sft)
    throw InputError("fed rows are for supervised training; give the rows of {} by dataset_name",
                     settings.objective);
  if (request.task != JobTask::train && (settings.goal() == Goal::dpo || settings.goal() == Goal::kto)) {
    throw InputError(
        "{0} compares a model with the one that its run began with, so it is evaluated in that run; give "
        "`troupe {0}` an eval_dataset_name, or leave objective out for the plain loss on other rows",
        settings.objective);
  }
  if (options.need == Need::no_rows) return;
  parameters_of(model, Mesh(settings));
  if (!settings.has_training_data() && request.feed == nullptr && request.task == JobTask::train) return;

  std::vector<TokenStore> stores;
  if (request.feed != nullptr) {
    stores.push_back(fed.emplace(options.scratch, needs.classes > 0, needs.rows.values).reader());
    // Rows that are yet to come may end in either.
    const EndTokens ends = needs.classes > 0 ? EndTokens{} : end_tokens_in(tokenizer_folder());
    for (const std::optional<int32_t> id : {ends.eos, ends.turn_end}) {
      if (id && *id < vocabulary_size_of(config)) counts.end_targets.push_back(*id);
    }
  }
  read_rows(settings, request, observer, std::move(stores));
  if (options.need == Need::everything) take_companions({counts.end_targets, counts.eos_target});
}

// The held-out rows come first, so that training can leave out its copies of them.
void JobInputs::read_rows(const Settings& settings, const JobRequest& request, JobObserver& observer,
                          std::vector<TokenStore> stores) {
  const auto report = [&](const RowCounts& found) {
    observer.log().info("Rows:   {} in {}, as {}: {}", found.rows,
                        found.sources.size() > 1 ? "the mixture" : found.sources[0].name, found.format,
                        found.faults());
    for (const std::string& line : lines_on_sources(found)) observer.log().info("Rows:     {}", line);
  };
  std::optional<Dataset> held_out;
  if (!data.sources(Split::held_out).empty())
    held_out = reader.read(data_request(settings, Split::held_out, request, observer));
  const bool trains = request.task == JobTask::train;
  if (trains && !fed) {
    DatasetRequest asked = data_request(settings, Split::training, request, observer);
    if (held_out && !asked.continues_format_1)
      asked.held_out_rows = std::move(held_out->counts.row_checksums);
    Dataset training = reader.read(asked);
    stores.push_back(std::move(training.store));
    places = std::move(training.places);
    counts = std::move(training.counts);
    report(counts);
  }
  if (held_out) {
    stores.push_back(std::move(held_out->store));
    held_out_differs_from_format_1 = held_out->counts.differs_from_format_1;
    report(held_out->counts);
    if (!trains) counts.end_targets = held_out->counts.end_targets;
    if (held_out->counts.longest > counts.longest) {
      counts.longest = held_out->counts.longest;
      counts.longest_place = held_out->counts.longest_place;
    }
  }
  rows.emplace(settings, std::move(stores), trains);
  shares_prompts = troupe::shares_prompts(*this, settings);
  rows->share_prompts(shares_prompts && rows->sides() == 2);
}

void JobInputs::check_targets() const {
  if (!lora() || lora()->adapted.contains("lm_head") || needs.classes > 0 || fed) return;
  StartingWeights start = starting_weights();
  const std::optional<UntrainedToken> token =
      find_untrained_token(parameters, start, counts.end_targets, counts.added_targets);
  if (!token) return;
  throw InputError(
      "the rows teach the token '{}', but the model never learned it: its head cannot tell it from id {}, "
      "whatever the adapter does. Pass --lora_modules_to_save lm_head, or use the model's instruct version",
      tokenizer::excerpt(Tokenizer(tokenizer_folder()).token_text(token->id)), token->twin);
}

std::string JobInputs::advice_on_length(const Settings& settings) const {
  if (settings.max_length || packing_splits_rows(settings) || counts.longest <= settings.pack_length())
    return "";
  return fmt::format(
      "\nNo row is cut unasked, and the longest, at {}, has {} tokens. --max_length {} would cut such rows",
      counts.longest_place, counts.longest, settings.pack_length());
}

Workload JobInputs::workload_for(const Settings& settings, Cursor origin) {
  Workload workload = workload_bound_for(settings, origin);
  if (rows && !fed && settings.goal() != Goal::grpo)
    workload.train_capacity = rows->train_capacity({settings, workload});
  // Planning takes time in proportion to the tokens, and kernels index them with 32 bits.
  constexpr int64_t most_tokens = 1 << 24;
  const int64_t tokens = workload.train_capacity.widened(workload.eval_capacity).tokens;
  if (tokens > most_tokens) {
    throw InputError(
        "a micro-batch would have {} tokens, and {} is the most; lower max_length, or lower "
        "per_device_train_batch_size{}",
        tokens, most_tokens,
        settings.global_batch_size ? ""
                                   : fmt::format(" with global_batch_size {}", global_batch_for(settings)));
  }
  return workload;
}

Workload JobInputs::workload_bound_for(const Settings& settings, Cursor origin) const {
  const int64_t micro_batch = settings.per_device_train_batch_size;
  const int64_t global_batch = global_batch_for(settings);
  const int64_t length = assumed_length(settings);
  const BatchShape full = full_rows(micro_batch, length, needs);
  if (!rows) {
    const bool evaluates = settings.has_held_out_rows();
    const int64_t held_out = evaluates ? settings.per_device_eval_batch_size : 0;
    return with_objective(
        {global_batch, held_out, full, evaluates ? full_rows(held_out, length, needs) : BatchShape{}, origin},
        *this, settings);
  }
  const int64_t steps_left = std::max<int64_t>(settings.max_steps - origin.step, 0);
  const int64_t train_rows = fed ? origin.rows + steps_left * global_batch : rows->train_row_count();
  const int64_t eval_rows = std::ssize(rows->eval_rows());
  const BatchShape held_out = settings.goal() == Goal::sft
                                  ? rows->eval_capacity({settings, Mesh(settings), train_rows, eval_rows})
                                  : BatchShape{};
  return with_objective({train_rows, eval_rows, fed ? full : rows->capacity_in_any_order(micro_batch),
                         held_out, origin, rows->trains()},
                        *this, settings);
}

Cursor JobInputs::cursor_after(const StepSchedule& schedule, int64_t step) const {
  return fed ? Cursor{step, 0, schedule.training_batch(step).rows.end} : schedule.cursor_after(step);
}

}  // namespace troupe
