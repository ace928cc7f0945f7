#include "actors/service/store/job_record.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "config/objectives.hpp"
#include "core/text_encoding.hpp"
#include "io/json_file.hpp"

namespace troupe::service {
namespace {

constexpr auto stopping_names =
    std::to_array<std::string_view>({"", "cancel", "pause", "preempt", "shutdown", "stop"});

// Each of these calls visit(name, field) for the fields that are stored as they are.

template <class Job, class Visit>
void shown_fields(Job& job, const Visit& visit) {
  visit("job_id", job.id);
  visit("name", job.name);
  visit("owner", job.owner);
  visit("request_id", job.request_id);
  visit("priority", job.priority);
  visit("slots", job.slots);
  visit("step", job.progress.step);
  visit("steps", job.progress.steps);
  visit("loss", job.progress.loss);
  visit("grad_norm", job.progress.grad_norm);
  visit("learning_rate", job.progress.learning_rate);
  visit("tokens_per_second", job.progress.tokens_per_second);
  visit("eval_loss", job.progress.scores.loss);
  visit("runs", job.runs);
  visit("submitted_at", job.submitted_at);
  visit("started_at", job.started_at);
  visit("finished_at", job.finished_at);
  visit("output_dir", job.output_dir);
  visit("error", job.error);
}

template <class Job, class Visit>
void hidden_fields(Job& job, const Visit& visit) {
  visit("on_gpus", job.on_gpus);
  visit("claimed", job.resume_state.claimed);
  visit("fingerprint", job.resume_state.fingerprint);
  visit("result", job.resume_state.result);
  visit("false_starts", job.resume_state.false_starts);
}

// The first release's records lack these.
template <class Job, class Visit>
void claim_fields(Job& job, const Visit& visit) {
  visit("lineage", job.resume_state.lineage);
  visit("found_model", job.resume_state.found_model);
}

// Clients see these too. Earlier releases' records lack them.
template <class Job, class Visit>
void comparison_fields(Job& job, const Visit& visit) {
  visit("eval_step", job.progress.scores.step);
  visit("held_out", job.progress.criterion.held_out);
  visit("metric", job.progress.criterion.metric);
  visit("greater_is_better", job.progress.criterion.greater_is_better);
  visit("sweep", job.sweep);
  visit("stop_step", job.stop_step);
}

// Records from before elastic jobs lack these two groups, of which clients see the first.
template <class Job, class Visit>
void shown_placement_fields(Job& job, const Visit& visit) {
  visit("min_slots", job.min_slots);
  visit("slots_held", job.slots_held);
  visit("slurm_job_id", job.progress.slurm_job_id);
}

template <class Job, class Visit>
void hidden_placement_fields(Job& job, const Visit& visit) {
  visit("slots_needed", job.slots_needed);
  visit("on_cluster", job.on_cluster);
  visit("furthest_step", job.furthest_step);
  visit("fruitless_runs", job.fruitless_runs);
  visit("pending", job.progress.pending);
  visit("executor_state", job.progress.executor_state);
}

// Such records' ranks lack these.
template <class Rank, class Visit>
void straggler_fields(Rank& rank, const Visit& visit) {
  visit("host", rank.host);
  visit("slowdown", rank.slowdown);
}

template <class Rank, class Visit>
void rank_fields(Rank& rank, const Visit& visit) {
  visit("rank", rank.rank);
  visit("state", rank.state);
  visit("pid", rank.pid);
  visit("device", rank.device);
  visit("memory_bytes", rank.memory_bytes);
  visit("activity", rank.activity);
}

struct Writer {
  template <class T>
  void operator()(const char* name, const T& field) const {
    json[name] = field;
  }
  template <class T>
  void operator()(const char* name, const std::optional<T>& field) const {
    json[name] = field ? Json(*field) : Json();
  }

  Json& json;
};

struct Reader {
  template <class T>
  void operator()(const char* name, T& field) const {
    json.at(name).get_to(field);
  }
  template <class T>
  void operator()(const char* name, std::optional<T>& field) const {
    if (!json.at(name).is_null()) (*this)(name, field.emplace());
  }

  const Json& json;
};

template <class Enum, size_t count>
Enum named(const Json& name, const std::array<std::string_view, count>& names) {
  const auto found = std::ranges::find(names, name.is_null() ? "" : name.get<std::string>());
  if (found == names.end()) throw RunError("a stored job has the unknown state {}", name.dump());
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

JobRecord JobRecord::from(const std::string& stored) {
  const Json json = parse_json_or_null(stored);
  JobRecord job;
  job.state = named<JobState>(json.at("state"), state_names);
  job.stopping = named<Stopping>(json.at("stopping"), stopping_names);
  shown_fields(job, Reader{json});
  hidden_fields(job, Reader{json});
  if (json.contains("lineage")) claim_fields(job, Reader{json});
  if (json.contains("held_out")) comparison_fields(job, Reader{json});
  for (const MetricField& metric : metric_fields) {
    if (json.contains(metric.key)) Reader{json}(metric.key, job.progress.scores.metrics.*metric.field);
  }
  job.progress.metrics = metrics_in(json, "metrics");
  job.progress.scores.metrics.others = metrics_in(json, "eval_metrics");
  if (json.contains("min_slots")) {
    shown_placement_fields(job, Reader{json});
    hidden_placement_fields(job, Reader{json});
  }
  for (const Json& entry : json.at("ranks")) {
    RankStatus& rank = job.progress.ranks.emplace_back();
    rank_fields(rank, Reader{entry});
    if (entry.contains("host")) straggler_fields(rank, Reader{entry});
  }
  return job;
}

JobState JobRecord::shown_state() const {
  return state == JobState::running && progress.pending ? JobState::queued : state;
}

Json JobRecord::stance() const {
  return {{"state", name_of(shown_state())},
          {"stopping",
           stopping == Stopping::no ? Json() : Json(stopping_names.at(static_cast<size_t>(stopping)))}};
}

Json JobRecord::view() const {
  Json json = stance();
  shown_fields(*this, Writer{json});
  for (const MetricField& metric : metric_fields)
    Writer{json}(metric.key, progress.scores.metrics.*metric.field);
  json["metrics"] = metrics_json(progress.metrics);
  json["eval_metrics"] = metrics_json(others_by_key(progress.scores.metrics));
  comparison_fields(*this, Writer{json});
  shown_placement_fields(*this, Writer{json});
  Json& ranks = json["ranks"] = Json::array();
  for (const RankStatus& rank : progress.ranks) {
    rank_fields(rank, Writer{ranks.emplace_back()});
    straggler_fields(rank, Writer{ranks.back()});
  }
  return json;
}

std::string JobRecord::stored() const {
  Json json = view();
  json["state"] = name_of(state);
  hidden_fields(*this, Writer{json});
  claim_fields(*this, Writer{json});
  hidden_placement_fields(*this, Writer{json});
  return json_text(json);
}

JobEvent JobEvent::of_state(const JobRecord& job, const std::string& reason) {
  Json fields = job.stance();
  fields["reason"] = abridged(reason);
  return of("state", job.progress.step, fields);
}

JobEvent JobEvent::of(std::string_view kind, int64_t step, const Json& fields) {
  return {kind, seconds_since_1970(), step, json_text(fields)};
}

Json metrics_json(const NamedMetrics& metrics) {
  constexpr size_t most_metrics = 200;
  constexpr size_t most_key_bytes = 200;
  Json json = Json::object();
  for (const auto& [name, value] : metrics) {
    if (json.size() < most_metrics && name.size() <= most_key_bytes)
      json[name] = std::isfinite(value) ? Json(value) : Json();
  }
  return json;
}

NamedMetrics metrics_in(const Json& holder, const char* field) {
  NamedMetrics metrics;
  if (!holder.contains(field)) return metrics;
  for (const auto& entry : holder.at(field).items())
    metrics[entry.key()] = entry.value().is_number() ? entry.value().get<double>() : NAN;
  return metrics;
}

Json stored_settings(const GivenSettings& settings) {
  Json json = Json::object();
  for (const auto& [name, value] : settings) json[name] = Json::array({value.text, value.origin});
  return json;
}

GivenSettings settings_from(const Json& json) {
  GivenSettings settings;
  for (const auto& [name, value] : json.get_ref<const Json::object_t&>())
    settings[name] = {value.at(0).get<std::string>(), value.at(1).get<std::string>()};
  return settings;
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string abridged(std::string text) {
  constexpr size_t most_bytes = 16 << 10;
  constexpr std::string_view ellipsis = "...";
  if (text.size() > most_bytes)
    text.replace(start_of_character(text, most_bytes - ellipsis.size()), std::string::npos, ellipsis);
  return text;
}

}  // namespace troupe::service
