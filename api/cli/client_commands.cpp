#include "api/cli/client_commands.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <nlohmann/json.hpp>
#include <random>

#include "api/cli/job_display.hpp"
#include "api/cli/printable.hpp"
#include "core/file.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

constexpr int64_t largest_page = 1000;
// How long the service holds a request for events. One that a restart loses costs this much more.
constexpr int wait_seconds = 5;

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// In ASCII, since JSON lets some control characters through otherwise.
std::string json_line(const Json& value) { return value.dump(-1, ' ', true) + "\n"; }

// At once, for a reader at the end of a pipe.
void print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    throw RunError("cannot write to standard output: {}", system_reason());
}

void tell(const std::string& text) { std::fputs(text.c_str(), stderr); }

// The wire would replace such bytes, and a path would then name another file.
std::string checked_text(std::string_view name, const std::string& text) {
  if (tokenizer::find_invalid_utf8(text) == std::string_view::npos) return text;
  throw InputError("{} is '{}', which is not UTF-8; the service takes no other text, so rename it", name,
                   printable(text));
}

std::string random_request_id() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", source(), source(), source(), source());
}

Json job_of(const SubmitCommand& command) {
  const GivenSettings given = command.settings();
  // The service checks them too, but could not name the line of a job file.
  parse_settings(given);
  Json job = Json::object();
  for (const auto& [name, value] : given) job[name] = checked_text(name, value.text);
  return job;
}

// The service makes relative paths absolute, starting here. The working folder means nothing on another host.
Json directory_of(const SubmitCommand& command, const ServiceCall& service) {
  if (command.directory.empty() && !service.is_local()) return nullptr;
  namespace fs = std::filesystem;
  const fs::path directory = command.directory.empty() ? fs::current_path() : fs::absolute(command.directory);
  return checked_text("the job's folder", directory.string());
}

Json status_of(ServiceCall& service, int64_t job_id) {
  return service.ask({{"op", "status"}, {"job_id", job_id}}).at("job");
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

}  // namespace

void run_command(const SubmitCommand& command, const Environment& environment) {
  const std::string request_id = checked_text("request_id", command.request_id.value_or(random_request_id()));
  Json request = {
      {"op", "submit"}, {"job", job_of(command)}, {"request_id", request_id}, {"priority", command.priority}};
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
  // After a lost reply, the first try has made the job.
  const bool created = reply.at("created") == true || !command.request_id;
  tell(fmt::format("{} job {}.{}\n", created ? "Submitted" : "This request has already made", job_id,
                   command.follow ? " Ctrl-C stops following it, and leaves it running." : ""));
  if (!command.json) {
    print(fmt::format("{}\n", job_id));
  } else if (!command.follow) {
    print(json_line({{"job_id", job_id}, {"created", created}, {"request_id", request_id}}));
  }
  if (!command.follow) return;
  const Json state =
      read_events(service, job_id, {}, true, [](const Json& event) { tell(event_line(event)); });
  if (command.json) print(json_line(status_of(service, job_id)));
  expect_success(job_id, state);
}

void run_command(const StatusCommand& command, const Environment& environment) {
  ServiceCall service(command.service, environment);
  const Json job = status_of(service, command.job_id);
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
  if (command.json) return print(json_line({{"jobs", jobs}, {"more", has_more}}));
  if (jobs.empty())
    return tell(command.states.empty() ? "There are no jobs.\n" : "There are no such jobs.\n");
  print(job_table(jobs, now()));
  if (has_more) tell("There are older jobs; --limit 0 lists all.\n");
}

void run_command(const LogsCommand& command, const Environment& environment) {
  ServiceCall service(command.service, environment);
  const Json state =
      read_events(service, command.job_id, command.tail, command.follow,
                  [&](const Json& event) { print(command.json ? json_line(event) : event_line(event)); });
  if (command.follow) expect_success(command.job_id, state);
}

void run_command(const SteerCommand& command, const Environment& environment) {
  ServiceCall service(command.service, environment);
  const Json reply = service.ask({{"op", command.operation}, {"job_id", command.job_id}});
  tell(fmt::format("Job {} is {}.\n", command.job_id, state_text(reply)));
  if (command.json)
    print(json_line(
        {{"job_id", command.job_id}, {"state", reply.at("state")}, {"stopping", reply.at("stopping")}}));
}

}  // namespace troupe
