#include "api/cli/client_commands.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <nlohmann/json.hpp>
#include <random>
#include <string>

#include "api/cli/console.hpp"
#include "api/cli/printable.hpp"
#include "comm/control/packed_json.hpp"
#include "config/byte_count.hpp"
#include "core/file.hpp"
#include "io/tokenizer/unicode.hpp"

namespace troupe {
namespace {

// The text of jobs and events is other people's, so nothing that could steer a terminal is printed.

using Row = std::vector<std::string>;

// Nil, which also stands for a number that is not finite, is a dash.
std::string shown(const Json& value) {
  return value.is_null() ? "-" : printable(value.is_string() ? value.get<std::string>() : value.dump());
}

std::string shown(const Json& value, fmt::format_string<double> format) {
  return value.is_number() ? fmt::format(format, value.get<double>()) : shown(value);
}

std::string local_time(const Json& seconds, const char* format) {
  const auto time = static_cast<std::time_t>(seconds.get<double>());
  std::tm parts{};
  std::array<char, 32> text{};
  if (::localtime_r(&time, &parts) == nullptr) return "-";
  return {text.data(), std::strftime(text.data(), text.size(), format, &parts)};
}

std::string progress_of(const Json& job) {
  return job.at("steps").is_null() ? "-" : shown(job.at("step")) + "/" + shown(job.at("steps"));
}

std::string elapsed_of(const Json& job, double now) {
  if (job.at("started_at").is_null()) return "-";
  const double end = job.at("finished_at").is_null() ? now : job.at("finished_at").get<double>();
  return duration_text(std::max(0.0, end - job.at("started_at").get<double>()));
}

std::string metrics_of(const Json& step) {
  return fmt::format("loss {}  grad_norm {}  lr {}  {} tokens/s", shown(step.at("loss"), "{:.4f}"),
                     shown(step.at("grad_norm"), "{:.4g}"), shown(step.at("learning_rate"), "{:.3g}"),
                     shown(step.at("tokens_per_second"), "{:.0f}"));
}

// Widths are counted in bytes, so free text belongs in the last column.
std::string aligned(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("{:<{}}  ", row[i], widths[i]);
    text += row.back() + "\n";
  }
  return text;
}

std::string rank_table(const Json& ranks) {
  std::vector<Row> rows = {{"RANK", "STATE", "DEVICE", "PID", "MEMORY", "ACTIVITY"}};
  for (const Json& rank : ranks) {
    const Json& bytes = rank.at("memory_bytes");
    rows.push_back({shown(rank.at("rank")), shown(rank.at("state")), shown(rank.at("device")),
                    shown(rank.at("pid")), bytes.is_null() ? "-" : bytes_text(bytes.get<int64_t>()),
                    shown(rank.at("activity"))});
  }
  return aligned(rows);
}

// Of a job, a state event or a reply: "queued", or "running (pausing)".
std::string state_text(const Json& holder) {
  const Json& stopping = holder.at("stopping");
  const char* note = stopping.is_null()      ? ""
                     : stopping == "cancel"  ? " (cancelling)"
                     : stopping == "pause"   ? " (pausing)"
                     : stopping == "preempt" ? " (making way)"
                                             : " (stopping)";
  return shown(holder.at("state")) + note;
}

std::string event_text(const Json& event, size_t indent) {
  const Json& kind = event.at("kind");
  if (kind == "log") {
    const Json& level = event.at("level");
    return (level == "warning" || level == "error" ? shown(level) + ": " : "") +
           printable_lines(event.at("text").get<std::string>(), indent);
  }
  if (kind == "state") {
    const std::string reason = printable_lines(event.at("reason").get<std::string>(), indent);
    return fmt::format("job {}: {}{}{}", shown(event.at("job_id")), state_text(event),
                       reason.empty() ? "" : ": ", reason);
  }
  if (kind == "step") return fmt::format("step {}  {}", shown(event.at("step")), metrics_of(event));
  if (kind != "evaluation") return "";
  std::string text = "step " + shown(event.at("step"));
  for (const char* name : {"eval_loss", "eval_accuracy", "eval_f1"}) {
    if (event.contains(name)) text += fmt::format("  {} {}", name, shown(event.at(name), "{:.4f}"));
  }
  return text;
}

// These end with a newline. `now` is in seconds since 1970.
std::string job_table(const Json& jobs, double now) {
  std::vector<Row> rows = {{"JOB", "STATE", "PRIORITY", "SLOTS", "STEP", "LOSS", "ELAPSED", "NAME"}};
  for (const Json& job : jobs) {
    rows.push_back({shown(job.at("job_id")), state_text(job), shown(job.at("priority")),
                    shown(job.at("slots")), progress_of(job), shown(job.at("loss"), "{:.4f}"),
                    elapsed_of(job, now), shown(job.at("name"))});
  }
  return aligned(rows);
}

std::string job_report(const Json& job, double now) {
  std::vector<Row> rows = {
      {"job", shown(job.at("job_id"))}, {"name", shown(job.at("name"))}, {"state", state_text(job)}};
  const auto add = [&](const char* field, const std::string& text) {
    if (!job.at(field).is_null()) rows.push_back({field, text});
  };
  if (!job.at("steps").is_null()) rows.push_back({"step", progress_of(job)});
  if (job.at("step") != 0) rows.push_back({"latest", metrics_of(job)});
  add("eval_loss", shown(job.at("eval_loss"), "{:.4f}"));
  for (const char* field : {"priority", "slots", "runs", "owner", "output_dir"})
    add(field, shown(job.at(field)));
  rows.push_back({"submitted", local_time(job.at("submitted_at"), "%F %T")});
  if (!job.at("started_at").is_null()) rows.push_back({"elapsed", elapsed_of(job, now)});
  if (!job.at("error").is_null())
    add("error", printable_lines(job.at("error").get<std::string>(), std::size("output_dir ")));
  return aligned(rows) + (job.at("ranks").empty() ? "" : "\n" + rank_table(job.at("ranks")));
}

// Empty for a kind that this version does not know.
std::string event_line(const Json& event) {
  const std::string time = local_time(event.at("time"), "%T  ");
  const std::string text = event_text(event, time.size());
  return text.empty() ? "" : time + text + "\n";
}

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
