#include "config/compat/batch_sizes.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/global_batch.hpp"
#include "config/number.hpp"
#include "config/setting_value.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

constexpr const char* micro_name = "per_device_train_batch_size";
constexpr const char* accumulation_name = "gradient_accumulation_steps";
constexpr const char* global_name = "global_batch_size";

const GivenValue* pending(const SettingsLayer& layer, std::string_view key) {
  return layer.find(note_name(NoteKind::pending, key));
}

std::string with_origin(const SettingsLayer& layer, const std::string& name, int64_t value) {
  const GivenValue* given = layer.find(name);
  return fmt::format("{} {} (from {})", name, value, given != nullptr ? given->origin : "the default");
}

std::string ranks_text(const SettingsLayer& layer, const Mesh& mesh) {
  std::string text = with_origin(layer, "num_processes", mesh.ranks());
  if (mesh.tensor_size() > 1) text += " / " + with_origin(layer, "tensor_parallel_size", mesh.tensor_size());
  if (mesh.sequence_size() > 1)
    text += " / " + with_origin(layer, "sequence_parallel_size", mesh.sequence_size());
  return fmt::format("{} data-parallel ranks, by {}", mesh.data_size(), text);
}

// DeepSpeed counts the ranks of a tensor group as if each had rows of its own. Both counts are accepted, and
// DeepSpeed's comes first if its file asks for the groups, so that the job trains as it did there.
std::vector<int64_t> rank_counts(const SettingsLayer& layer, const Mesh& mesh) {
  std::vector<int64_t> counts{mesh.data_size(), mesh.data_size() * mesh.tensor_size()};
  if (layer.find(note_name(NoteKind::pinned, "tensor_parallel_size")) != nullptr)
    std::swap(counts[0], counts[1]);
  return counts;
}

void check_data_size(const SettingsLayer& layer, const Mesh& mesh) {
  const auto refuse = [&](const char* key, int64_t size) {
    throw InputError(
        "the data-parallel size is given as {} (from {}), but there are {}; use num_processes {}", size,
        pending(layer, key)->origin, ranks_text(layer, mesh),
        size * mesh.tensor_size() * mesh.sequence_size());
  };
  const std::optional<int64_t> stated = pending_count(layer, "data_parallel_size");
  if (stated && std::ranges::count(rank_counts(layer, mesh), *stated) == 0)
    refuse("data_parallel_size", *stated);
  const std::optional<int64_t> shards = pending_count(layer, "dp_shard_size");
  const int64_t product = shards.value_or(1) * pending_count(layer, "dp_replicate_size").value_or(1);
  if (product > 1 && product != mesh.data_size())
    refuse(shards ? "dp_shard_size" : "dp_replicate_size", product);
}

[[noreturn]] void refuse_total(const SettingsLayer& layer, const Settings& settings, const Mesh& mesh,
                               int64_t total) {
  const bool has_micro = layer.find(micro_name) != nullptr;
  const bool has_accumulation = layer.find(accumulation_name) != nullptr;
  const int64_t micro = has_micro ? settings.per_device_train_batch_size : 1;
  const int64_t unit = micro * settings.gradient_accumulation_steps * mesh.data_size();
  std::string factors;
  if (has_micro) factors += with_origin(layer, micro_name, micro) + " x ";
  if (has_accumulation)
    factors += with_origin(layer, accumulation_name, settings.gradient_accumulation_steps) + " x ";

  const bool is_fixed = has_micro && has_accumulation;
  std::string way_out =
      fmt::format("make train_batch_size {} or \"auto\"", is_fixed ? unit : round_up(total, unit));
  if (const int64_t each = total / mesh.data_size(); total % mesh.data_size() == 0) {
    int64_t rows = std::min(settings.per_device_train_batch_size, each);
    while (each % rows != 0) --rows;
    way_out +=
        fmt::format(", or keep it with a micro-batch of {} and {} {}", rows, accumulation_name, each / rows);
  } else {
    way_out += fmt::format(", or keep it with global_batch_size {}, which need not divide{}", total,
                           has_accumulation ? ", in the place of gradient_accumulation_steps" : "");
  }
  throw InputError("train_batch_size is {} (from {}), but it must be {}{} = {}{}; {}", total,
                   pending(layer, "train_batch_size")->origin, is_fixed ? "" : "a multiple of ", unit,
                   factors, ranks_text(layer, mesh), way_out);
}

// Returns whether the total can be had with this many ranks.
bool derive(SettingsLayer& layer, const Settings& settings, int64_t total, int64_t ranks) {
  const bool has_micro = layer.find(micro_name) != nullptr;
  const int64_t known =
      (has_micro ? settings.per_device_train_batch_size : 1) * settings.gradient_accumulation_steps * ranks;
  if (has_micro && layer.find(accumulation_name) != nullptr) return total == known;
  if (total % known != 0) return false;
  layer.pin(has_micro ? accumulation_name : micro_name,
            {std::to_string(total / known), pending(layer, "train_batch_size")->origin});
  return true;
}

// The value as it was given. parse_settings would have made it follow global_batch_size.
std::optional<int64_t> given_count(const SettingsLayer& layer, const char* name, int64_t Settings::*field) {
  const GivenValue* given = layer.find(name);
  if (given == nullptr) return std::nullopt;
  Settings settings;
  read_value(*find_declaration(name), *given, settings);
  return settings.*field;
}

// An accumulation that agrees is dropped, so that the settings hold on any number of ranks.
void settle_accumulation(SettingsLayer& layer, int64_t global_batch, const Mesh& mesh) {
  const std::optional<int64_t> steps =
      given_count(layer, accumulation_name, &Settings::gradient_accumulation_steps);
  if (!steps) return;
  const std::optional<int64_t> micro = given_count(layer, micro_name, &Settings::per_device_train_batch_size);
  const int64_t rows = micro.value_or(ceil_div(global_batch, mesh.data_size() * *steps));
  const RankShare share(global_batch, mesh.data_size(), rows);
  if (share.micro_batches != *steps) {
    throw InputError(
        "{} over {} gives a rank up to {} rows. At {} that takes {} micro-batches, not {}; leave {} out, or "
        "make it {}{}",
        with_origin(layer, global_name, global_batch), ranks_text(layer, mesh) + ",", share.rows,
        micro ? with_origin(layer, micro_name, rows) : fmt::format("{} in each", rows), share.micro_batches,
        with_origin(layer, accumulation_name, *steps), accumulation_name, share.micro_batches,
        micro ? fmt::format(", or use global_batch_size {}", rows * *steps * mesh.data_size()) : "");
  }
  layer.values.emplace(micro_name, GivenValue{std::to_string(rows), layer.find(accumulation_name)->origin});
  layer.values.erase(accumulation_name);
}

void check_total(const SettingsLayer& layer, int64_t total, int64_t global_batch, const Mesh& mesh) {
  if (total == global_batch || total == global_batch * mesh.tensor_size()) return;
  throw InputError(
      "train_batch_size is {} (from {}), but {} counts a step's rows too; make train_batch_size {} or "
      "\"auto\", or drop global_batch_size",
      total, pending(layer, "train_batch_size")->origin, with_origin(layer, global_name, global_batch),
      global_batch);
}

}  // namespace

std::optional<int64_t> pending_count(const SettingsLayer& layer, const std::string& key) {
  constexpr double most = 1 << 24;
  const GivenValue* given = pending(layer, key);
  if (given == nullptr) return std::nullopt;
  const double count = parse_number(given->text).value_or(0);
  if (count < 1 || count > most || count != std::floor(count)) {
    throw InputError("{} is '{}' (from {}); it takes a whole number from 1 to {}", key, given->text,
                     given->origin, most);
  }
  return static_cast<int64_t>(count);
}

void settle_batch_sizes(SettingsLayer& layer, const Settings& settings, const Mesh& mesh) {
  check_data_size(layer, mesh);
  const std::optional<int64_t> total = pending_count(layer, "train_batch_size");
  if (settings.global_batch_size) {
    if (total) check_total(layer, *total, *settings.global_batch_size, mesh);
    return settle_accumulation(layer, *settings.global_batch_size, mesh);
  }
  if (!total) return;
  for (const int64_t ranks : rank_counts(layer, mesh)) {
    if (!derive(layer, settings, *total, ranks)) continue;
    if (ranks == mesh.data_size()) return;
    return layer.say(
        NoteKind::warning,
        fmt::format("train_batch_size {} (from {}) counts each of a tensor group's {} ranks, though "
                    "they share their rows; a step has {} rows, as in DeepSpeed",
                    *total, pending(layer, "train_batch_size")->origin, mesh.tensor_size(),
                    *total / mesh.tensor_size()));
  }
  refuse_total(layer, settings, mesh, *total);
}

}  // namespace troupe
