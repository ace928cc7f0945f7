#include "actors/service/slurm/run_folder.hpp"

#include <nlohmann/json.hpp>

#include "actors/service/slurm/slurm_call.hpp"
#include "io/json_file.hpp"

namespace troupe::service::slurm {
namespace {

namespace fs = std::filesystem;

// By RunOutcome::Kind.
constexpr auto outcome_names = std::to_array<std::string_view>(
    {"succeeded", "stopped", "refused", "failed", "interrupted", "short_of_ranks"});

// The command comes as arguments, so no text of a job's is ever read by a shell.
constexpr const char* batch_script = "#!/bin/sh\nexec \"$@\"\n";

// A JobEvent does not own the text of its kind.
std::string_view kind_named(const std::string& name) {
  if (name == JobEvent::rewind) return JobEvent::rewind;
  const auto* const found = std::ranges::find(event_kinds, name);
  if (found == event_kinds.end()) throw RunError("an event has the unknown kind {:.100}", name);
  return *found;
}

}  // namespace

RunOutcome Orders::outcome() const {
  return {interruption.empty() ? RunOutcome::Kind::stopped : RunOutcome::Kind::interrupted, interruption};
}

std::optional<std::string> RunFolder::read(const std::string& name) const {
  if (!fs::exists(path_)) return std::nullopt;
  // Opening a folder makes a network file system ask its server what has changed in it.
  const File folder(path_, File::Mode::read);
  if (!fs::exists(path_ / name)) return std::nullopt;
  return read_file(path_ / name);
}

void RunFolder::write(const JobFile& job) const {
  const Shape& shape = job.shape;
  fs::create_directory(path_);
  replace_file(script(), batch_script);
  replace_file(path_ / "job.json", json_text({{"record", job.record.stored()},
                                              {"settings", stored_settings(job.settings)},
                                              {"access", job.access ? Json(*job.access) : Json()},
                                              {"ranks", shape.ranks},
                                              {"ranks_per_node", shape.ranks_per_node},
                                              {"nodes", shape.nodes},
                                              {"fewest_nodes", shape.fewest_nodes},
                                              {"threads", shape.threads},
                                              {"on_gpus", shape.on_gpus},
                                              {"is_elastic", shape.is_elastic}}));
}

std::optional<JobFile> RunFolder::job() const {
  const std::optional<std::string> text = read("job.json");
  if (!text) return std::nullopt;
  const Json json = parse_json_or_null(*text);
  JobFile job{
      .record = JobRecord::from(json.at("record")),
      .settings = settings_from(json.at("settings")),
      .shape = {json.at("ranks"), json.at("ranks_per_node"), json.at("nodes"), json.at("fewest_nodes"),
                json.at("threads"), json.at("on_gpus"), json.at("is_elastic")}};
  if (!json.at("access").is_null()) job.access = json.at("access").get<std::string>();
  return job;
}

void RunFolder::write(const Orders& orders) const {
  replace_file(path_ / "orders.json",
               json_text({{"stop", orders.stop},
                          {"saving", orders.saving},
                          {"interruption", orders.interruption},
                          {"finish_step", orders.finish_step ? Json(*orders.finish_step) : Json()}}));
}

Orders RunFolder::orders() const {
  const std::optional<std::string> text = read("orders.json");
  if (!text) return {};
  const Json json = parse_json_or_null(*text);
  Orders orders{json.at("stop"), json.at("saving"), json.at("interruption")};
  if (!json.at("finish_step").is_null()) orders.finish_step = json.at("finish_step").get<int64_t>();
  return orders;
}

void RunFolder::write(const Status& status) const {
  const JobRecord carrier{.progress = status.progress, .resume_state = status.resume_state};
  Json json{{"beat", status.beat}, {"record", carrier.stored()}, {"event_bytes", status.event_bytes}};
  if (const std::optional<RunOutcome>& outcome = status.outcome) {
    json["outcome"] = outcome_names.at(static_cast<size_t>(outcome->kind));
    json["error"] = outcome->error;
    json["ranks_needed"] = outcome->ranks_needed;
  }
  replace_file(path_ / "status.json", json_text(json));
}

std::optional<Status> RunFolder::status() const {
  const std::optional<std::string> text = read("status.json");
  if (!text) return std::nullopt;
  const Json json = parse_json_or_null(*text);
  const JobRecord carrier = JobRecord::from(json.at("record"));
  Status status{json.at("beat"), carrier.progress, carrier.resume_state, json.at("event_bytes")};
  if (!json.contains("outcome")) return status;
  const auto* const kind = std::ranges::find(outcome_names, json.at("outcome").get<std::string>());
  if (kind == outcome_names.end()) throw RunError("{} has an unknown outcome", path_.string());
  status.outcome = RunOutcome{static_cast<RunOutcome::Kind>(kind - outcome_names.begin()), json.at("error"),
                              json.at("ranks_needed")};
  return status;
}

void RunFolder::write(const MachinesFile& machines) const {
  replace_file(path_ / "machines.json", json_text({{"settings", stored_settings(machines.settings)},
                                                   {"machines", machines.launch.machines},
                                                   {"machines_on_host", machines.launch.machines_on_host},
                                                   {"main_address", machines.launch.main_address}}));
}

MachinesFile RunFolder::machines() const {
  const Json json = parse_json_or_null(read("machines.json").value_or(""));
  return {settings_from(json.at("settings")),
          {0, json.at("machines"), json.at("machines_on_host"), json.at("main_address")}};
}

// A link comes into being with its content, and only once, also on a network file system.
int64_t RunFolder::claim(int64_t slurm_job) const {
  std::error_code error;
  fs::create_symlink(std::to_string(slurm_job), path_ / "claim", error);
  const std::optional<int64_t> winner = claimant();
  if (!winner) throw RunError("cannot make a link in {}: {}", path_.string(), error.message());
  return *winner;
}

std::optional<int64_t> RunFolder::claimant() const {
  if (!fs::is_symlink(path_ / "claim")) return std::nullopt;
  return read_whole_number(fs::read_symlink(path_ / "claim").string());
}

void RunFolder::write_number(const std::string& name, int64_t number) const {
  replace_file(path_ / name, std::to_string(number));
}

std::optional<int64_t> RunFolder::number(const std::string& name) const {
  return read_whole_number(read(name).value_or(""));
}

int64_t RunFolder::write_events(int64_t offset, const std::vector<JobEvent>& events) const {
  if (events.empty()) return offset;
  std::string lines;
  for (const JobEvent& event : events)
    lines += json_text(Json::array({event.kind, event.time, event.step, event.fields})) + '\n';
  const File file(path_ / "events.jsonl", File::Mode::update);
  file.write(offset, lines.data(), std::ssize(lines));
  file.sync();
  return offset + std::ssize(lines);
}

int64_t RunFolder::read_events(int64_t offset, int64_t end, std::vector<JobEvent>& events) const {
  constexpr int64_t most_bytes = 1 << 20;  // Far more than an event has.
  if (offset >= end) return offset;
  std::string lines(std::min(end - offset, most_bytes), '\0');
  File(path_ / "events.jsonl", File::Mode::read).read(offset, lines.data(), std::ssize(lines));
  size_t start = 0;
  for (size_t line_end = 0; (line_end = lines.find('\n', start)) != std::string::npos; start = line_end + 1) {
    const Json event = parse_json_or_null(lines.substr(start, line_end - start));
    events.push_back({kind_named(event.at(0)), event.at(1), event.at(2), event.at(3)});
  }
  if (start == 0) throw RunError("the events in {} are damaged at byte {}", path_.string(), offset);
  return offset + static_cast<int64_t>(start);
}

std::string RunFolder::last_words() const {
  if (!fs::exists(output())) return "";
  const File file(output(), File::Mode::read);
  const int64_t size = file.size();
  Answer end{.printed = std::string(std::min<int64_t>(size, 4096), '\0')};
  file.read(size - std::ssize(end.printed), end.printed.data(), std::ssize(end.printed));
  return end.last_words();
}

}  // namespace troupe::service::slurm
