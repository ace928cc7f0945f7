#include "actors/service/slurm/slurm_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "core/error.hpp"
#include "core/partition.hpp"

namespace troupe::service::slurm {
namespace {

constexpr int64_t usual_save_seconds = 300;

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

bool is_among(std::string_view word, std::string_view words) {
  return std::ranges::count(split(words, ' '), word) > 0;
}

int64_t save_seconds(const SlurmOptions& options) {
  if (options.save_seconds > 0) return options.save_seconds;
  return options.minutes > 0 ? std::min(usual_save_seconds, options.minutes * 60 / 4) : usual_save_seconds;
}

}  // namespace

void check_options(const SlurmOptions& options) {
  if (options.minutes > 0 && options.save_seconds >= options.minutes * 60) {
    throw InputError("slurm_save_seconds {} leaves no time to train in slurm_minutes {}; use less than {}",
                     options.save_seconds, options.minutes, options.minutes * 60);
  }
  for (const std::string& word : options.arg) {
    if (!word.starts_with("--") || word == "--") {
      throw InputError("slurm_arg is '{}'; it takes one long option of sbatch, as in --slurm_arg=--mem=64G",
                       word);
    }
    if (const std::string name = word.substr(0, word.find('=')); is_among(
            name,
            "--array --chdir --cluster --clusters --cpus-per-task --error --export --gpus --gpus-per-node "
            "--job-name --no-kill --nodes --ntasks --ntasks-per-node --output --signal --test-only "
            "--time --wait --wrap")) {
      throw InputError(
          "slurm_arg cannot be {}, since the service lays out and follows its jobs itself; leave it out, and "
          "see the other slurm flags",
          name);
    }
  }
}

Shape shape_for(const SlurmOptions& options, int64_t ranks, std::optional<int64_t> fewest_ranks,
                int64_t threads, bool on_gpus) {
  int64_t nodes = ceil_div(ranks, options.gpus_per_node > 0 ? options.gpus_per_node : options.ranks_per_node);
  while (!fewest_ranks && ranks % nodes != 0) ++nodes;
  const int64_t ranks_per_node = ceil_div(ranks, nodes);
  return {.ranks = ranks,
          .ranks_per_node = ranks_per_node,
          .nodes = nodes,
          .fewest_nodes = std::min(nodes, ceil_div(fewest_ranks.value_or(ranks), ranks_per_node)),
          .threads = threads,
          .on_gpus = on_gpus,
          .is_elastic = fewest_ranks.has_value()};
}

// With a count of tasks, even for each node, Slurm would grant only the fewest nodes of a range.
std::vector<std::string> sbatch_arguments(const SlurmOptions& options, const Shape& shape) {
  std::vector<std::string> words{"--requeue"};
  words.insert(words.end(), options.arg.begin(), options.arg.end());
  if (!options.partition.empty()) words.push_back("--partition=" + options.partition);
  if (!options.account.empty()) words.push_back("--account=" + options.account);
  if (options.minutes > 0) words.push_back(fmt::format("--time={}", options.minutes));
  words.push_back(fmt::format("--signal=B:USR1@{}", save_seconds(options)));
  words.push_back(fmt::format("--nodes={}-{}", shape.fewest_nodes, shape.nodes));
  words.push_back(fmt::format("--cpus-per-task={}", shape.ranks_per_node * shape.threads));
  if (shape.on_gpus) words.push_back(fmt::format("--gpus-per-node={}", shape.ranks_per_node));
  if (shape.is_elastic) words.emplace_back("--no-kill");
  words.emplace_back("--export=ALL");
  return words;
}

bool is_passing_refusal(std::string_view printed) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"MaxSubmit", "GrpSubmit", "inactive or drain", "temporarily",
                                              "Unable to contact", "timed out"},
      [&](std::string_view mark) { return printed.find(mark) != std::string_view::npos; });
}

std::optional<int64_t> read_start_time(std::string_view printed) {
  constexpr std::string_view mark = " to start at ";
  const size_t found = printed.find(mark);
  if (found == std::string_view::npos) return std::nullopt;
  printed.remove_prefix(found + mark.size());
  return read_whole_number(printed.substr(0, printed.find(' ')));
}

// A job in a state that is unknown here may yet run, so it counts as waiting.
QueueEntry::Phase QueueEntry::phase() const {
  if (is_among(state, "RUNNING RESIZING SIGNALING")) return Phase::running;
  if (is_among(state, "COMPLETING STAGE_OUT")) return Phase::completing;
  if (is_among(state,
               "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"))
    return Phase::ended;
  return Phase::waiting;
}

std::vector<QueueEntry> read_queue(std::string_view printed, std::string_view prefix) {
  std::vector<QueueEntry> entries;
  for (const std::string_view line : split(printed, '\n')) {
    const std::vector<std::string_view> fields = split(line, '|');
    if (fields.size() < 2 || !fields[1].starts_with(prefix)) continue;
    const std::optional<int64_t> id = read_whole_number(fields[0]);
    const std::optional<int64_t> nodes = fields.size() < 6 ? std::nullopt : read_whole_number(fields[3]);
    if (!id || !nodes) throw InputError("squeue printed a line that cannot be read: {:.200}", line);
    entries.push_back({*id, std::string(fields[2]), *nodes, std::string(fields[4]), std::string(fields[5]),
                       std::string(fields[1])});
  }
  std::ranges::sort(entries, {}, &QueueEntry::id);
  return entries;
}

// A node has a line for each of its partitions.
NodeAddress read_address(std::string_view printed, std::string_view node) {
  std::map<std::string_view, std::string_view> addresses;
  for (const std::string_view line : split(printed, '\n')) {
    if (const std::vector<std::string_view> fields = split(line, '|'); fields.size() == 2)
      addresses[fields[0]] = fields[1];
  }
  const auto own = addresses.find(node);
  if (own == addresses.end()) throw InputError("sinfo did not give the address of node {}", node);
  return {std::string(own->second),
          std::ranges::count_if(addresses, [&](const auto& other) { return other.second == own->second; })};
}

std::optional<int64_t> read_whole_number(std::string_view text) {
  int64_t value = 0;
  const std::from_chars_result result = std::from_chars(text.begin(), text.end(), value);
  if (result.ec != std::errc() || result.ptr != text.end() || value < 0) return std::nullopt;
  return value;
}

}  // namespace troupe::service::slurm
