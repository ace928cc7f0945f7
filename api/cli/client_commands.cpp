#include "api/cli/client_commands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

#include "api/cli/client_output.hpp"
#include "api/cli/job_display.hpp"
#include "api/cli/printable.hpp"
#include "comm/control/packed_json.hpp"
#include "config/setting_value.hpp"
#include "core/environment.hpp"

namespace troupe {
namespace {

constexpr int64_t largest_page = 1000;
// How long the service holds a request for events. One that a restart loses costs this much more.
constexpr int wait_seconds = 5;

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// Reads each NAME=VALUE,VALUE.
Json grid_of(const SubmitCommand& command) {
  Json grid;
  for (const std::string& axis : command.grid) {
    const size_t equals = wire_text("--grid", axis).find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == axis.size())
      throw InputError("--grid is '{}'; it takes a setting and its values, as in learning_rate=1e-4,3e-4",
                       printable(axis));
    std::string name = axis.substr(0, equals);
    std::ranges::replace(name, '-', '_');
    if (grid.contains(name))
      throw InputError("--grid has {} twice; give all its values at once", printable(name));
    if (command.flags.contains(name)) throw InputError("--{0} and --grid both give {0}; drop one", name);
    grid[name] = items_of(name, {axis.substr(equals + 1), "--grid"});
  }
  return grid;
}

Json job_of(const SubmitCommand& command, const Json& grid) {
  const GivenSettings given = command.settings();
  // The service checks them too, but could not name the line of a job file.
  GivenSettings first = given;
  for (const auto& axis : grid.items()) {
    if (!axis.value().empty()) first[axis.key()] = {axis.value().at(0).get<std::string>(), "--grid"};
  }
  parse_settings(first);
  Json job = Json::object();
  for (const auto& [name, value] : given) job[name] = wire_text(name, value.text);
  return job;
}

// The service makes relative paths absolute, starting here. The working folder means nothing on another host.
Json directory_of(const SubmitCommand& command, const ServiceCall& service) {
  if (command.directory.empty() && !service.is_local()) return nullptr;
  namespace fs = std::filesystem;
  const fs::path directory = command.directory.empty() ? fs::current_path() : fs::absolute(command.directory);
  return wire_text("the job's folder", directory.string());
}

Json status_of(ServiceCall& service, int64_t job_id) {
  return service.ask({{"op", "status"}, {"job_id", job_id}}).at("job");
}

// Takes the jobs newest first.
Json rankings_of(ServiceCall& service, const Json& jobs) {
  std::vector<int64_t> ids;
  for (const Json& job : jobs) {
    if (!job.at("held_out").is_null()) ids.push_back(job.at("job_id"));
  }
  if (ids.empty()) return Json::array();
  if (std::ssize(ids) > largest_page) {
    tell(fmt::format("Only the newest {} jobs with held-out rows are ranked.\n", largest_page));
    ids.resize(largest_page);
  }
  return service.ask({{"op", "compare"}, {"job_ids", ids}}).at("rankings");
}

bool is_final(const Json& state) { return state == "succeeded" || state == "failed" || state == "cancelled"; }

// Shows the events so far, or with `follow` all until the job ends. Returns the job's state.
Json read_events(ServiceCall& service, int64_t job_id, std::optional<int64_t> tail, bool follow,
                 const std::function<void(const Json&)>& show) {
  Json request = {{"op", "events"}, {"job_id", job_id}};
  if (tail) request["tail"] = *tail;
  while (true) {
    const Json reply = service.ask(request);
    for (const Json& event : reply.at("events")) show(event);
    if (reply.at("more") == false && (!follow || is_final(reply.at("state")))) return reply.at("state");
    request.erase("tail");
    request["after"] = reply.at("cursor");
    if (follow) request["wait"] = wait_seconds;
  }
}

void expect_success(int64_t job_id, const Json& state) {
  if (state != "succeeded")
    throw RunError("job {} {}", job_id, state == "failed" ? "failed" : "was cancelled");
}

Json follow_job(ServiceCall& service, int64_t job_id) {
  read_events(service, job_id, {}, true, [](const Json& event) { tell(event_line(event)); });
  return status_of(service, job_id);
}

// Shows the jobs' logs one after the other, and then their ranking.
void follow_sweep(ServiceCall& service, const std::vector<int64_t>& ids, bool as_json) {
  Json jobs = Json::array();
  for (const int64_t id : ids) jobs.push_back(follow_job(service, id));
  const Json rankings = rankings_of(service, jobs);
  tell(ranking_tables(rankings));
  if (as_json) print(json_line({{"jobs", jobs}, {"rankings", rankings}}));
  for (const Json& job : jobs) expect_success(job.at("job_id"), job.at("state"));
}

void steer_one(ServiceCall& service, const SteerCommand& command, int64_t job_id) {
  Json request = {{"op", command.operation}, {"job_id", job_id}};
  if (command.priority) request["priority"] = *command.priority;
  const Json reply = service.ask(request);
  if (command.operation == "retry") {
    tell(fmt::format("Job {} goes on as job {}.\n", job_id, reply.at("job_id").get<int64_t>()));
    return print(command.json ? json_line({{"job_id", reply.at("job_id")}, {"created", reply.at("created")}})
                              : json_line(reply.at("job_id")));
  }
  const Json& state = reply.at("state");
  tell(fmt::format(
      "Job {} {} {}{}.{}\n", job_id, state == "succeeded" ? "has" : "is", state_text(reply),
      command.priority ? fmt::format(", with priority {}", *command.priority) : "",
      command.operation == "stop" && state == "queued" ? " It saves its model once it has slots." : ""));
  if (command.json)
    print(json_line({{"job_id", job_id}, {"state", state}, {"stopping", reply.at("stopping")}}));
}

}  // namespace

void run_command(const SubmitCommand& command, const Environment& environment) {
  const std::string request_id = wire_text("request_id", command.request_id.value_or(random_token(16)));
  const Json grid = grid_of(command);
  Json request = {{"op", "submit"},
                  {"job", job_of(command, grid)},
                  {"request_id", request_id},
                  {"priority", command.priority}};
  if (!grid.is_null()) request["grid"] = grid;
  ServiceCall service(command.service, environment);
  request["directory"] = directory_of(command, service);
  Json reply;
  try {
    reply = service.ask(request);
  } catch (const RunError& error) {
    throw RunError("{}. The job may have arrived: with --request_id {} it is safe to submit it again",
                   error.what(), printable(request_id));
  }
  const int64_t job_id = reply.at("job_id");
  const std::vector<int64_t> ids = reply.value("job_ids", std::vector<int64_t>{job_id});
  // After a lost reply, the first try has made the job.
  const bool created = reply.at("created") == true || !command.request_id;
  // The job's log has the warnings too.
  for (const Json& warning : command.follow ? Json::array() : reply.value("warnings", Json::array()))
    tell(fmt::format("warning: {}\n", printable_lines(warning.get<std::string>())));
  tell(fmt::format("{} {}.{}\n", created ? "Submitted" : "This request has already made",
                   grid.is_null() ? fmt::format("job {}", job_id)
                                  : fmt::format("a sweep of jobs {} to {}", job_id, ids.back()),
                   command.follow ? " Ctrl-C stops following it, and leaves it running." : ""));
  if (!command.json) {
    print(fmt::format("{}\n", fmt::join(ids, "\n")));
  } else if (!command.follow) {
    Json receipt = {{"job_id", job_id}, {"created", created}, {"request_id", request_id}};
    if (!grid.is_null()) receipt["job_ids"] = ids;
    print(json_line(receipt));
  }
  if (!command.follow) return;
  if (!grid.is_null()) return follow_sweep(service, ids, command.json);
  const Json job = follow_job(service, job_id);
  if (command.json) print(json_line(job));
  expect_success(job_id, job.at("state"));
}

void run_command(const StatusCommand& command, const Environment& environment) {
  ServiceCall service(command.service, environment);
  const Json job = status_of(service, service.id_of(command.job));
  print(command.json ? json_line(job) : job_report(job, now()));
}

void run_command(const ListCommand& command, const Environment& environment) {
  ServiceCall service(command.service, environment);
  const int64_t wanted = command.limit == 0 ? std::numeric_limits<int64_t>::max() : command.limit;
  Json request = {{"op", "list"}};
  if (!command.states.empty()) request["states"] = command.states;
  Json jobs = Json::array();
  bool has_more = true;
  while (has_more && std::ssize(jobs) < wanted) {
    request["limit"] = std::min<int64_t>(wanted - std::ssize(jobs), largest_page);
    Json page = service.ask(request);
    for (Json& job : page.at("jobs")) jobs.push_back(std::move(job));
    request["before"] = page.at("next");
    has_more = !page.at("next").is_null();
  }
  const Json rankings = rankings_of(service, jobs);
  if (command.json) {
    Json listing = {{"jobs", jobs}, {"more", has_more}};
    if (!rankings.empty()) listing["rankings"] = rankings;
    return print(json_line(listing));
  }
  if (jobs.empty())
    return tell(command.states.empty() ? "There are no jobs.\n" : "There are no such jobs.\n");
  print(job_table(jobs, now(), service.is_local()) + ranking_tables(rankings));
  tell(waiting_lines(jobs));
  if (has_more) tell("There are older jobs; --limit 0 lists all.\n");
}

void run_command(const LogsCommand& command, const Environment& environment) {
  ServiceCall service(command.service, environment);
  const int64_t job_id = service.id_of(command.job);
  const Json state = read_events(service, job_id, command.tail, command.follow, [&](const Json& event) {
    print(command.json ? json_line(event) : event_line(event));
  });
  if (command.follow) expect_success(job_id, state);
}

// A job that is refused does not spare the others.
void run_command(const SteerCommand& command, const Environment& environment) {
  ServiceCall service(command.service, environment);
  std::vector<std::string> refusals;
  for (const std::string& job : command.jobs) {
    try {
      steer_one(service, command, service.id_of(job));
    } catch (const InputError& refusal) {
      refusals.emplace_back(refusal.what());
    }
  }
  if (!refusals.empty()) throw InputError("{}", fmt::join(refusals, "; "));
}

void run_command(const ResizeCommand& command, const Environment& environment) {
  ServiceCall service(command.service, environment);
  const Json reply = service.ask({{"op", "resize"}, {"slots", command.slots}});
  const int64_t used = reply.at("slots_used");
  tell(fmt::format("The service has {} slot{}, with {} in use{}.\n", command.slots,
                   command.slots == 1 ? "" : "s", used,
                   used > command.slots ? " until its jobs have made way" : ""));
  if (command.json) print(json_line({{"slots", reply.at("slots")}, {"slots_used", used}}));
}

}  // namespace troupe
