#include "api/cli/job_display.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <ctime>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>

#include "api/cli/console.hpp"
#include "api/cli/printable.hpp"
#include "api/cli/scoring.hpp"
#include "config/byte_count.hpp"
#include "config/problem_type.hpp"

namespace troupe {
namespace {

using Row = std::vector<std::string>;

NamedMetrics numbers_in(const Json& holder, const char* field) {
  NamedMetrics numbers;
  const Json map = holder.value(field, Json::object());
  for (const auto& entry : map.items()) {
    if (entry.value().is_number()) numbers[entry.key()] = entry.value().get<double>();
  }
  return numbers;
}

// Those that a job or an event has.
std::string held_out_metrics(const Json& json) {
  Metrics metrics{.others = numbers_in(json, "eval_metrics")};
  for (const MetricField& metric : metric_fields) {
    if (json.value(metric.key, Json()).is_number()) metrics.*metric.field = json.at(metric.key).get<double>();
  }
  return metrics_text(metrics);
}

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
  return fmt::format("loss {}{}  grad_norm {}  lr {}  {} tokens/s", shown(step.at("loss"), "{:.4f}"),
                     main_metrics_text(numbers_in(step, "metrics")), shown(step.at("grad_norm"), "{:.4g}"),
                     shown(step.at("learning_rate"), "{:.3g}"),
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
  std::vector<Row> rows = {{"RANK", "STATE", "HOST", "DEVICE", "PID", "MEMORY", "ACTIVITY"}};
  std::string stragglers;
  for (const Json& rank : ranks) {
    const Json& bytes = rank.at("memory_bytes");
    const std::string host = shown(rank.at("host"));
    rows.push_back({shown(rank.at("rank")), shown(rank.at("state")), host, shown(rank.at("device")),
                    shown(rank.at("pid")), bytes.is_null() ? "-" : bytes_text(bytes.get<int64_t>()),
                    shown(rank.at("activity"))});
    if (const Json& slowdown = rank.at("slowdown"); !slowdown.is_null())
      stragglers +=
          fmt::format("Rank {}, on {} of {}, takes {} times as long as its peers.\n", shown(rank.at("rank")),
                      shown(rank.at("device")), host, shown(slowdown, "{:.2f}"));
  }
  return aligned(rows) + stragglers;
}

// "3/4" for an elastic job that runs on three of its four.
std::string slots_of(const Json& job) {
  const Json& held = job.at("slots_held");
  return (held == 0 || held == job.at("slots") ? "" : shown(held) + "/") + shown(job.at("slots"));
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
  return fmt::format("step {}  eval_loss {}{}", shown(event.at("step")),
                     shown(event.at("eval_loss"), "{:.4f}"), held_out_metrics(event));
}

bool some_job_has(const Json& jobs, const char* field) {
  return std::any_of(jobs.begin(), jobs.end(),
                     [&](const Json& job) { return !job.value(field, Json()).is_null(); });
}

// `rows` has a heading, and then a row for each job.
void add_column(std::vector<Row>& rows, const Json& jobs, const std::string& heading,
                const std::function<std::string(const Json& job)>& cell_of) {
  rows[0].push_back(heading);
  for (size_t job = 0; job < jobs.size(); ++job) rows[job + 1].push_back(cell_of(jobs[job]));
}

void add_field(std::vector<Row>& rows, const Json& jobs, const char* heading, const char* field) {
  add_column(rows, jobs, heading, [&](const Json& job) { return shown(job.at(field)); });
}

void add_scores(std::vector<Row>& rows, const Json& jobs) {
  const auto add = [&](const char* field) {
    if (!some_job_has(jobs, field)) return;
    std::string heading = field;
    for (char& letter : heading) letter = static_cast<char>(std::toupper(letter));
    add_column(rows, jobs, heading, [&](const Json& job) { return shown(job.at(field), "{:.4f}"); });
  };
  add("eval_loss");
  for (const MetricField& metric : metric_fields) add(metric.key);
}

std::string ranking_table(const Json& ranking) {
  const Json& jobs = ranking.at("jobs");
  std::vector<Row> rows(jobs.size() + 1);
  int64_t place = 0;
  add_column(rows, jobs, "PLACE", [&](const Json& /*job*/) { return std::to_string(++place); });
  add_field(rows, jobs, "JOB", "job_id");
  add_column(rows, jobs, "STATE", state_text);
  add_scores(rows, jobs);
  add_field(rows, jobs, "AT_STEP", "eval_step");
  for (const auto& setting : jobs.at(0).at("settings").items()) {
    add_column(rows, jobs, printable(setting.key()), [&](const Json& job) {
      const Json& value = job.at("settings").at(setting.key());
      return value.is_null() ? "default" : shown(value);
    });
  }
  add_field(rows, jobs, "NAME", "name");
  std::string text =
      fmt::format("\nRanked by {}, {} first, on the held-out rows {:.8}:\n{}", shown(ranking.at("metric")),
                  ranking.at("greater_is_better") == true ? "highest" : "lowest",
                  shown(ranking.at("held_out")), aligned(rows));
  const bool is_open =
      std::any_of(jobs.begin(), jobs.end(), [](const Json& job) { return job.at("state") != "succeeded"; });
  for (const Json& job : jobs) {
    if (job.at("job_id") != ranking.at("best")) continue;
    text += fmt::format("The best saved model{} is that of job {}, in {}\n", is_open ? " so far" : "",
                        shown(job.at("job_id")), shown(job.at("output_dir")));
  }
  return text;
}

std::string scores_text(const Json& job) {
  std::string text = shown(job.at("eval_loss"), "{:.4f}") + held_out_metrics(job);
  const Json& result = job.at("result");
  if (result.contains("f1_class") && !result.at("f1_class").is_null())
    text += fmt::format(" for the class '{}'", shown(result.at("f1_class")));
  if (job.at("eval_step").is_null()) return text;
  return fmt::format("{}  ({} step {})", text, result.is_null() ? "at" : "the saved model, of",
                     shown(job.at("eval_step")));
}

}  // namespace

std::string state_text(const Json& holder) {
  const Json& stopping = holder.at("stopping");
  const char* note = stopping.is_null()      ? ""
                     : stopping == "cancel"  ? " (cancelling)"
                     : stopping == "stop"    ? " (finishing)"
                     : stopping == "pause"   ? " (pausing)"
                     : stopping == "preempt" ? " (making way)"
                                             : " (stopping)";
  return shown(holder.at("state")) + note;
}

std::string job_table(const Json& jobs, double now, bool with_owners) {
  std::vector<Row> rows(jobs.size() + 1);
  add_field(rows, jobs, "JOB", "job_id");
  add_column(rows, jobs, "STATE", state_text);
  add_field(rows, jobs, "PRIORITY", "priority");
  add_column(rows, jobs, "SLOTS", slots_of);
  add_column(rows, jobs, "STEP", progress_of);
  add_column(rows, jobs, "LOSS", [](const Json& job) { return shown(job.at("loss"), "{:.4f}"); });
  add_scores(rows, jobs);
  add_column(rows, jobs, "ELAPSED", [&](const Json& job) { return elapsed_of(job, now); });
  if (with_owners && some_job_has(jobs, "owner")) add_field(rows, jobs, "OWNER", "owner");
  add_field(rows, jobs, "NAME", "name");
  return aligned(rows);
}

// The jobs behind the first in the queue share one reason, and so one line.
std::string waiting_lines(const Json& jobs) {
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const Json& job : jobs) {
    if (!job.at("waiting").is_null()) by_reason[shown(job.at("waiting"))].push_back(shown(job.at("job_id")));
  }
  std::string text;
  for (const auto& [reason, ids] : by_reason)
    text += fmt::format("{} {} waits: {}.\n", ids.size() == 1 ? "Job" : "Each of jobs", fmt::join(ids, ", "),
                        reason);
  return text;
}

std::string ranking_tables(const Json& rankings) {
  std::string text;
  for (const Json& ranking : rankings) text += ranking_table(ranking);
  return text;
}

std::string job_report(const Json& job, double now) {
  std::vector<Row> rows = {
      {"job", shown(job.at("job_id"))}, {"name", shown(job.at("name"))}, {"state", state_text(job)}};
  const auto add = [&](const char* field, const std::string& text) {
    if (!job.value(field, Json()).is_null()) rows.push_back({field, text});
  };
  add("waiting", shown(job.at("waiting")));
  if (!job.at("steps").is_null()) rows.push_back({"step", progress_of(job)});
  if (job.at("step") != 0) rows.push_back({"latest", metrics_of(job)});
  add("eval_loss", scores_text(job));
  add("priority", shown(job.at("priority")));
  add("slots", slots_of(job));
  for (const char* field : {"min_slots", "runs", "sweep", "owner", "output_dir"})
    add(field, shown(job.at(field)));
  if (const Json& id = job.at("slurm_job_id"); !id.is_null()) rows.push_back({"slurm_job", shown(id)});
  rows.push_back({"submitted", local_time(job.at("submitted_at"), "%F %T")});
  if (!job.at("started_at").is_null()) rows.push_back({"elapsed", elapsed_of(job, now)});
  if (!job.at("error").is_null())
    add("error", printable_lines(job.at("error").get<std::string>(), std::size("output_dir ")));
  return aligned(rows) + (job.at("ranks").empty() ? "" : "\n" + rank_table(job.at("ranks")));
}

std::string file_table(const Json& files) {
  std::vector<Row> rows = {{"SIZE", "CHANGED", "NAME"}};
  for (const Json& file : files) {
    rows.push_back({bytes_text(file.at("bytes").get<int64_t>()), local_time(file.at("time"), "%F %T"),
                    shown(file.at("name")) + (file.at("kind") == "folder" ? "/" : "")});
  }
  return aligned(rows);
}

std::string event_line(const Json& event) {
  const std::string time = local_time(event.at("time"), "%T  ");
  const std::string text = event_text(event, time.size());
  return text.empty() ? "" : time + text + "\n";
}

}  // namespace troupe
