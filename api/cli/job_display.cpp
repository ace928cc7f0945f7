#include "api/cli/job_display.hpp"

#include <fmt/format.h>

#include <array>
#include <ctime>
#include <nlohmann/json.hpp>

#include "api/cli/console.hpp"
#include "api/cli/printable.hpp"
#include "config/byte_count.hpp"

namespace troupe {
namespace {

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

}  // namespace

std::string state_text(const Json& holder) {
  const Json& stopping = holder.at("stopping");
  const char* note = stopping.is_null()      ? ""
                     : stopping == "cancel"  ? " (cancelling)"
                     : stopping == "pause"   ? " (pausing)"
                     : stopping == "preempt" ? " (making way)"
                                             : " (stopping)";
  return shown(holder.at("state")) + note;
}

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

std::string event_line(const Json& event) {
  const std::string time = local_time(event.at("time"), "%T  ");
  const std::string text = event_text(event, time.size());
  return text.empty() ? "" : time + text + "\n";
}

}  // namespace troupe
