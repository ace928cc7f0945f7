#include "api/dashboard/readings.hpp"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "api/dashboard/prometheus.hpp"

namespace troupe::dashboard {
namespace {

constexpr size_t listed_jobs = 50;
constexpr size_t all_jobs = std::numeric_limits<size_t>::max();
constexpr size_t largest_page = 1000;
constexpr int curve_points = 1000;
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

std::string text_of(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace

std::string read_overview(ServiceClient& service) {
  Json overview;
  overview["service"] = ask(service, {{"op", "info"}}).at("service");
  overview["running"] = jobs_in(service, {"running"}, all_jobs);
  overview["queued"] = head_of_queue(service);
  overview["paused"] = jobs_in(service, {"paused"}, listed_jobs);
  overview["finished"] = jobs_in(service, {"succeeded", "failed", "cancelled"}, listed_jobs);
  return text_of(overview);
}

std::string read_job(ServiceClient& service, int64_t job_id) {
  Json reading;
  // The state comes first, so that a final one has all of its curves and its log with it.
  reading["job"] = ask(service, {{"op", "status"}, {"job_id", job_id}}).at("job");
  Json curves = ask(service, {{"op", "metrics"}, {"job_id", job_id}, {"max_points", curve_points}});
  reading["steps"] = std::move(curves.at("steps"));
  reading["evaluations"] = std::move(curves.at("evaluations"));
  const Json kinds = Json::array({"log", "state"});
  reading["log"] = ask(service, {{"op", "events"}, {"job_id", job_id}, {"kinds", kinds}, {"tail", log_lines}})
                       .at("events");
  return text_of(reading);
}

std::string read_metrics(ServiceClient& service) {
  const Json info = ask(service, {{"op", "info"}});
  return prometheus_text(info.at("service"), jobs_in(service, {"running"}, all_jobs));
}

}  // namespace troupe::dashboard
