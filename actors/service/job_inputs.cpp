#include "actors/service/job_inputs.hpp"

#include "core/error.hpp"
#include "model/families.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

BatchShape full_rows(int64_t rows, int64_t length, const RowNeeds& needs) {
  if (needs.positions > 0) length = std::min(length, needs.positions);
  return {rows * length, rows, needs.classes > 0 ? rows : rows * (length - 1), length};
}

}  // namespace

JobInputs::JobInputs(const Settings& settings, const JobRequest& request, const fs::path& scratch,
                     JobObserver& observer, Need need)
    : JobModel(settings, request, scratch, observer, need) {
  if (need == Need::no_rows) return;
  const Mesh mesh(settings);
  parameters_of(model, mesh.axis(GroupKind::tensor, 0), mesh.axis(GroupKind::sequence, 0));
  if (settings.dataset_name.empty() && request.feed == nullptr) return;

  std::vector<TokenStore> stores;
  if (request.feed != nullptr) stores.push_back(fed.emplace(scratch, needs.classes > 0).reader());
  for (const std::string& path : {settings.dataset_name, settings.eval_dataset_name}) {
    if (path.empty()) continue;
    DatasetRequest data = data_request(settings, path, request, observer);
    data.scratch_folder = scratch;
    data.places = stores.empty() ? &places : nullptr;
    stores.push_back(read_dataset(data));
  }
  rows.emplace(settings, std::move(stores));
}

Workload JobInputs::workload_for(const Settings& settings, Cursor origin) {
  Workload workload = workload_bound_for(settings, origin);
  if (rows && !fed) workload.train_capacity = rows->train_capacity({settings, workload});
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

Workload JobInputs::workload_bound_for(const Settings& settings, Cursor origin) const {
  const int64_t micro_batch = settings.per_device_train_batch_size;
  const int64_t global_batch = global_batch_for(settings);
  const BatchShape full = full_rows(micro_batch, settings.max_length, needs);
  if (!rows) {
    const bool evaluates = settings.eval_split > 0 || !settings.eval_dataset_name.empty();
    const int64_t held_out = evaluates ? settings.per_device_eval_batch_size : 0;
    return {global_batch, held_out, full,
            evaluates ? full_rows(held_out, settings.max_length, needs) : BatchShape{}, origin};
  }
  const int64_t steps_left = std::max<int64_t>(settings.max_steps - origin.step, 0);
  const int64_t train_rows = fed ? origin.rows + steps_left * global_batch : rows->train_row_count();
  const int64_t eval_rows = std::ssize(rows->eval_rows());
  return {train_rows, eval_rows, fed ? full : rows->capacity_in_any_order(micro_batch),
          rows->eval_capacity({settings, Mesh(settings), train_rows, eval_rows}), origin};
}

Cursor JobInputs::cursor_after(const Timetable& timetable, int64_t step) const {
  return fed ? Cursor{step, 0, timetable.training_deal(step).rows.end} : timetable.cursor_after(step);
}

}  // namespace troupe
