#include "api/dashboard/readings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>

#include "api/dashboard/completions.hpp"
#include "api/dashboard/step_summary.hpp"
#include "comm/control/packed_json.hpp"
#include "config/number.hpp"
#include "config/objectives.hpp"
#include "config/setting_value.hpp"

namespace troupe::dashboard {
namespace {

struct Metric {
  std::string_view name;
  const char* field;  // In the protocol.
  std::string_view help;
};

constexpr auto service_metrics = std::to_array<Metric>({
    {"troupe_start_time_seconds", "started_at", "When the service started."},
    {"troupe_slots", "slots", "Slots in all."},
    {"troupe_slots_used", "slots_used", "Slots that running jobs and the base model hold."},
    {"troupe_requests_total", "requests", "Requests answered."},
    {"troupe_refusals_total", "refusals", "Requests answered with an error."},
});

constexpr auto job_metrics = std::to_array<Metric>({
    {"troupe_job_slots", "slots_held", "Slots that the job holds."},
    {"troupe_job_runs", "runs", "How often the service has started the job."},
    {"troupe_job_step", "step", "The latest finished step."},
    {"troupe_job_steps", "steps", "Steps in all."},
    {"troupe_job_loss", "loss", "The latest step's loss."},
    {"troupe_job_grad_norm", "grad_norm", "The latest step's gradient norm, before clipping."},
    {"troupe_job_learning_rate", "learning_rate", "The latest step's learning rate."},
    {"troupe_job_tokens_per_second", "tokens_per_second", "The latest step's throughput."},
    {"troupe_job_eval_loss", "eval_loss", "The latest evaluation's loss."},
    {"troupe_job_eval_accuracy", "eval_accuracy", "A classifier's latest held-out accuracy."},
    {"troupe_job_eval_f1", "eval_f1", "A classifier's latest held-out F1."},
    {"troupe_job_eval_f1_micro", "eval_f1_micro", "The latest held-out F1 of all labels together."},
    {"troupe_job_eval_mse", "eval_mse", "Regression's latest held-out mean squared error."},
    {"troupe_job_eval_mae", "eval_mae", "Regression's latest held-out mean absolute error."},
    {"troupe_job_eval_pearson", "eval_pearson", "Regression's latest held-out correlation."},
    {"troupe_job_eval_preference_accuracy", "eval_rewards/accuracies",
     "The latest share of held-out pairs in the right order."},
    {"troupe_job_eval_preference_margin", "eval_rewards/margins", "The latest held-out preference margin."},
    {"troupe_job_eval_reward", "eval_reward", "The latest mean reward on the held-out prompts."},
});

constexpr auto base_metrics = std::to_array<Metric>({
    {"troupe_base_restarts_total", "restarts", "How often the base's ranks have restarted."},
    {"troupe_base_device_bytes", "device_bytes", "Memory that the base's first rank has allocated."},
    {"troupe_base_passes_total", "passes", "Passes through the base."},
    {"troupe_base_shared_passes_total", "shared_passes", "Passes with the rows of more than one adapter."},
});

constexpr auto step_metrics = std::to_array<Metric>({
    {"troupe_step_clients", "clients", "Open sessions."},
    {"troupe_step_models", "models", "Their models."},
    {"troupe_step_pending_requests", "pending_requests", "Requests that wait or run."},
    {"troupe_step_pending_tokens", "pending_tokens", "The tokens in those requests."},
    {"troupe_step_tokens_per_second", "tokens_per_second", "Trained and sampled, over ten seconds."},
    {"troupe_step_trained_tokens_total", "trained_tokens", "Tokens in forward and backward passes."},
    {"troupe_step_sampled_tokens_total", "sampled_tokens", "Tokens sampled."},
});

constexpr auto client_metrics = std::to_array<Metric>({
    {"troupe_client_pending_requests", "pending_requests", "The session's requests that wait or run."},
    {"troupe_client_pending_tokens", "pending_tokens", "The tokens in those requests."},
    {"troupe_client_tokens_per_second", "tokens_per_second", "Trained and sampled, over ten seconds."},
    {"troupe_client_trained_tokens_total", "trained_tokens", "The session's tokens in passes."},
    {"troupe_client_sampled_tokens_total", "sampled_tokens", "The session's sampled tokens."},
});

constexpr auto model_metrics = std::to_array<Metric>({
    {"troupe_model_loss", "loss", "Per token, of the passes before the model's last update."},
    {"troupe_model_updates_total", "updates", "The model's optimizer steps."},
    {"troupe_model_pending_requests", "pending_requests", "The model's requests that wait or run."},
});

// The format has escapes for three characters, and other controls become spaces.
std::string label(std::string_view name, const Json& value) {
  std::string text;
  for (const char letter : value.is_string() ? value.get<std::string>() : value.dump()) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : static_cast<unsigned char>(letter) < 0x20 ? ' ' : letter;
  }
  return fmt::format("{}=\"{}\"", name, text);
}

std::string labels_of(const Json& job) {
  return label("job_id", job.at("job_id")) + "," + label("name", job.at("name"));
}

// The samples of one metric must stand together, below its heading.
class Exposition {
 public:
  void begin(std::string_view name, std::string_view help) {
    name_ = name;
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help,
                         name.ends_with("_total") ? "counter" : "gauge");
  }

  void add(const std::string& labels, const Json& value) {
    if (!value.is_number()) return;
    text_ += fmt::format("{}{} {}\n", name_, labels.empty() ? "" : "{" + labels + "}", value.dump());
  }

  const std::string& text() const { return text_; }

 private:
  std::string_view name_;
  std::string text_;
};

// Writes the service's state in Prometheus's text format, version 0.0.4.
// Takes the `service` of an info reply, and the `jobs` of a list reply.
std::string prometheus_text(const Json& service, const Json& jobs) {
  Exposition page;
  for (const Metric& metric : service_metrics) {
    page.begin(metric.name, metric.help);
    page.add("", service.at(metric.field));
  }
  page.begin("troupe_gpus_left_out", "GPUs that no job gets until the next resize.");
  page.add("", service.at("gpus_left_out").size());
  page.begin("troupe_jobs", "Stored jobs, by state.");
  for (const auto& entry : service.at("jobs").items()) page.add(label("state", entry.key()), entry.value());
  for (const Metric& metric : job_metrics) {
    page.begin(metric.name, metric.help);
    for (const Json& job : jobs) page.add(labels_of(job), job.at(metric.field));
  }
  page.begin("troupe_job_metric", "The latest logged value of each of the objective's metrics.");
  for (const Json& job : jobs) {
    for (const auto& entry : job.at("metrics").items())
      page.add(labels_of(job) + "," + label("metric", entry.key()), entry.value());
  }

  const auto for_each_rank = [&](const auto& add) {
    for (const Json& job : jobs) {
      for (const Json& rank : job.at("ranks"))
        add(labels_of(job) + "," + label("rank", rank.at("rank")), rank);
    }
  };
  page.begin("troupe_rank_state", "1 for the state that the rank is in.");
  for_each_rank([&](const std::string& labels, const Json& rank) {
    page.add(labels + "," + label("state", rank.at("state")), 1);
  });
  page.begin("troupe_rank_memory_bytes", "Memory that the rank has allocated.");
  for_each_rank(
      [&](const std::string& labels, const Json& rank) { page.add(labels, rank.at("memory_bytes")); });
  page.begin("troupe_rank_slowdown", "A straggler's time for the same work, over its peers'.");
  for_each_rank([&](const std::string& labels, const Json& rank) { page.add(labels, rank.at("slowdown")); });
  return page.text();
}

// Takes a summary_of_steps.
std::string prometheus_text_of_steps(const Json& steps) {
  Exposition page;
  const Json& ranks = steps.at("ranks");
  page.begin("troupe_base_state", "1 for the state that the base's ranks are in.");
  page.add(label("model", steps.at("base").at("name")) + "," + label("state", ranks.at("state")), 1);
  for (const Metric& metric : base_metrics) {
    page.begin(metric.name, metric.help);
    page.add("", ranks.at(metric.field));
  }
  page.begin("troupe_base_adapters", "Adapters, by where they lie.");
  for (const std::string place : {"device", "host", "disk"})
    page.add(label("place", place), ranks.at("adapters_on_" + place));
  for (const Metric& metric : step_metrics) {
    page.begin(metric.name, metric.help);
    page.add("", steps.at("totals").at(metric.field));
  }
  const auto labels = [](const Json& client) {
    return label("session", client.at("session")) + "," + label("owner", client.at("owner"));
  };
  for (const Metric& metric : client_metrics) {
    page.begin(metric.name, metric.help);
    for (const Json& client : steps.at("clients")) page.add(labels(client), client.at(metric.field));
  }
  for (const Metric& metric : model_metrics) {
    page.begin(metric.name, metric.help);
    for (const Json& client : steps.at("clients")) {
      for (const Json& model : client.at("models"))
        page.add(labels(client) + "," + label("model", model.at("id")), model.at(metric.field));
    }
  }
  return page.text();
}

constexpr size_t listed_jobs = 50;
constexpr size_t all_jobs = std::numeric_limits<size_t>::max();
constexpr size_t largest_page = 1000;
constexpr int curve_points = 1000;
constexpr int overlay_points = 250;
constexpr int log_lines = 300;

Json ask(ServiceClient& service, Json request) {
  Json reply = service.ask(std::move(request));
  if (reply.at("ok") == true) return reply;
  const std::string message = reply.at("error").at("message");
  if (reply.at("error").at("code") == "not_found") throw NoSuchJob("{}", message);
  throw RunError("{}", message);
}

// Newest first.
Json::array_t jobs_in(ServiceClient& service, const Json::array_t& states, size_t most) {
  Json::array_t jobs;
  Json before;
  do {
    const size_t limit = std::min(most - jobs.size(), largest_page);
    Json page = ask(service, {{"op", "list"}, {"states", states}, {"before", before}, {"limit", limit}});
    for (Json& job : page.at("jobs")) jobs.push_back(std::move(job));
    before = page.at("next");
  } while (!before.is_null() && jobs.size() < most);
  return jobs;
}

Json::array_t head_of_queue(ServiceClient& service) {
  Json::array_t jobs = jobs_in(service, {"queued"}, all_jobs);
  const auto place = [](const Json& job) {
    return std::pair(-job.at("priority").get<int64_t>(), job.at("job_id").get<int64_t>());
  };
  std::sort(jobs.begin(), jobs.end(), [&](const Json& a, const Json& b) { return place(a) < place(b); });
  jobs.resize(std::min(jobs.size(), listed_jobs));
  return jobs;
}

// `info` is the `service` of an info reply.
Json steps_of(ServiceClient& service, const Json& info) {
  return info.at("base").is_null() ? Json() : summary_of_steps(ask(service, {{"op", "steps"}}));
}

std::string text_of(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace

std::string read_overview(ServiceClient& service) {
  Json overview;
  overview["service"] = ask(service, {{"op", "info"}}).at("service");
  Json steps = steps_of(service, overview["service"]);
  overview["steps"] = std::move(steps);
  overview["running"] = jobs_in(service, {"running"}, all_jobs);
  overview["queued"] = head_of_queue(service);
  overview["paused"] = jobs_in(service, {"paused"}, listed_jobs);
  overview["finished"] = jobs_in(service, {"succeeded", "failed", "cancelled"}, listed_jobs);
  std::vector<int64_t> scored;
  for (const char* list : {"finished", "paused", "queued", "running"}) {
    for (const Json& job : overview[list]) {
      if (!job.at("held_out").is_null() && scored.size() < largest_page) scored.push_back(job.at("job_id"));
    }
  }
  overview["rankings"] = ask(service, {{"op", "compare"}, {"job_ids", scored}}).at("rankings");
  return text_of(overview);
}

std::string read_job(ServiceClient& service, int64_t job_id) {
  Json reading;
  // The state comes first, so that a final one has all of its curves and its log with it.
  reading["job"] = ask(service, {{"op", "status"}, {"job_id", job_id}}).at("job");
  const Json settings = reading["job"].at("settings");
  reading["learning_rate"] = parse_number(settings.value("learning_rate", ""))
                                 .value_or(defaults_for(settings.value("objective", "sft")).learning_rate);
  const std::string output_dir = reading["job"].at("output_dir");
  const bool logs_completions = parse_truth(settings.value("log_completions", "")) == true;
  reading["completions"] = logs_completions ? latest_completions(output_dir) : Json::array();
  Json curves = ask(service, {{"op", "metrics"}, {"job_id", job_id}, {"max_points", curve_points}});
  reading["steps"] = std::move(curves.at("steps"));
  reading["evaluations"] = std::move(curves.at("evaluations"));
  const Json kinds = Json::array({"log", "state"});
  reading["log"] = ask(service, {{"op", "events"}, {"job_id", job_id}, {"kinds", kinds}, {"tail", log_lines}})
                       .at("events");
  return text_of(reading);
}

std::string read_curves(ServiceClient& service, int64_t job_id) {
  return text_of(ask(service, {{"op", "metrics"}, {"job_id", job_id}, {"max_points", overlay_points}}));
}

std::string read_metrics(ServiceClient& service) {
  const Json info = ask(service, {{"op", "info"}}).at("service");
  const Json steps = steps_of(service, info);
  return prometheus_text(info, jobs_in(service, {"running"}, all_jobs)) +
         (steps.is_null() ? "" : prometheus_text_of_steps(steps));
}

}  // namespace troupe::dashboard
