#include "actors/service/requests/gateway.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "actors/service/requests/request_fields.hpp"
#include "actors/service/requests/sweep.hpp"
#include "core/overloaded.hpp"
#include "io/hub/sha256.hpp"

namespace troupe::service {
namespace {

constexpr FrameLimits request_limits{.bytes = largest_job_request, .depth = 8, .entries = 1024};
constexpr size_t most_word_bytes = 256;
constexpr size_t most_path_bytes = 4096;
constexpr int64_t most_per_page = 1000;
constexpr int64_t highest_priority = 1000;

int64_t job_id_in(RequestFields& fields) {
  if (const std::optional<int64_t> id = fields.integer("job_id", 0, INT64_MAX)) return *id;
  throw InputError("job_id is missing; it takes the number that submit gave");
}

message::Submit read_submit(RequestFields& fields, const Asker& asker) {
  message::Submit submit{
      .asker = asker,
      .request_id = fields.text("request_id", most_word_bytes),
      .settings = fields.settings("job"),
      .priority = fields.integer("priority", -highest_priority, highest_priority).value_or(0),
      .directory = fields.text("directory", most_path_bytes).value_or(""),
      .grid = fields.grid("grid")};
  jobs_in_grid(submit.grid);
  if (!submit.directory.empty() && !submit.directory.starts_with('/'))
    throw InputError("directory is '{}'; it takes an absolute path on the service's host", submit.directory);
  std::string whole = fmt::format("{}{}", submit.priority, submit.directory);
  for (const auto& [name, value] : submit.settings) whole += '\0' + name + '\0' + value.text;
  for (const GridAxis& axis : submit.grid) whole += '\0' + json_text(Json::array({axis.name, axis.values}));
  submit.digest = fmt::format("{:02x}", fmt::join(sha256_digest(whole), ""));
  return submit;
}

message::Events read_paging(RequestFields& fields, message::Events events) {
  const std::optional<int64_t> after = fields.integer("after", 0, INT64_MAX);
  events.after = after.value_or(0);
  events.tail = fields.integer("tail", 0, most_per_page);
  if (after && events.tail) throw InputError("after and tail both say where to start; give one");
  events.limit = fields.integer("limit", 1, most_per_page).value_or(most_per_page);
  const auto milliseconds = static_cast<int64_t>(1000 * fields.number("wait", 0, 60).value_or(0));
  events.deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
  return events;
}

Operation read_operation(const std::string& op, RequestFields& fields, const Asker& asker) {
  using Way = message::Steer::Way;
  if (std::ranges::count(job_operations, op) == 0) {
    throw InputError("op is {}; it takes {}, {}, or one of the step service's: {}",
                     op.empty() ? "missing" : "'" + op + "'", fmt::join(job_operations, ", "),
                     fmt::join(file_operations, ", "), fmt::join(step_operations, ", "));
  }
  if (op == "submit") return read_submit(fields, asker);
  if (op == "status") return message::Status{asker, job_id_in(fields)};
  if (op == "cancel") return message::Steer{asker, job_id_in(fields), Way::cancel};
  if (op == "pause") return message::Steer{asker, job_id_in(fields), Way::pause};
  if (op == "resume") return message::Steer{asker, job_id_in(fields), Way::resume};
  if (op == "stop") return message::Steer{asker, job_id_in(fields), Way::stop};
  if (op == "retry") return message::Retry{asker, job_id_in(fields)};
  if (op == "priority") {
    const int64_t id = job_id_in(fields);
    if (const std::optional<int64_t> priority =
            fields.integer("priority", -highest_priority, highest_priority))
      return message::Prioritize{asker, id, *priority};
    throw InputError("priority is missing; it takes an integer from -{0} to {0}", highest_priority);
  }
  if (op == "find") {
    if (const std::optional<std::string> name = fields.text("name", most_word_bytes))
      return message::Find{asker, *name};
    throw InputError("name is missing; it takes the name of a job");
  }
  if (op == "compare") return message::Compare{asker, fields.job_ids("job_ids")};
  if (op == "info") return message::Info{asker};
  if (op == "logs") return read_paging(fields, {asker, "lines", job_id_in(fields), {"log"}});
  if (op == "events") {
    return read_paging(fields, {asker, "events", fields.integer("job_id", 0, INT64_MAX),
                                fields.words("kinds", event_kinds)});
  }
  if (op == "list") {
    return message::List{asker, fields.words("states", state_names),
                         fields.integer("before", 1, INT64_MAX).value_or(INT64_MAX),
                         fields.integer("limit", 1, most_per_page).value_or(100), fields.truth("details")};
  }
  if (op == "resize") {
    if (const std::optional<int64_t> slots = fields.integer("slots", 0, INT64_MAX))
      return message::ResizeService{asker, *slots};
    throw InputError("slots is missing; it takes the number of ranks that may run at once");
  }
  TROUPE_ASSERT(op == "metrics");
  return message::Metrics{asker, job_id_in(fields), fields.integer("max_points", 2, 10'000).value_or(1000)};
}

}  // namespace

Operation read_request(std::string_view frame, Asker& asker) {
  const Json request = unpack_json(frame, request_limits);
  RequestFields fields(request);
  const std::string op = fields.envelope(asker);
  Operation operation = read_operation(op, fields, asker);
  fields.refuse_the_rest(op);
  return operation;
}

void Gateway::on(message::Request request) {
  Asker asker{std::move(request.caller)};
  responder_.attempt(asker, [&] {
    if (!request.frame) throw InputError("a request is one frame, after at most an empty one");
    const std::string_view frame = request.frame->bytes;
    // Only a step request may be larger than an upload, so a large frame need not be read here.
    const Json outline = frame.size() > largest_file_request ? Json::object() : unpack_outline(frame);
    if (is_file_request(outline)) {
      RequestFields(outline).read_tag(asker);
      return files_.admit(asker, std::move(*request.frame));
    }
    if (frame.size() > request_limits.bytes || is_step_request(outline))
      return step_gateway.admit(asker, std::move(*request.frame));
    std::visit(Overloaded{[&](message::Submit submit) { scheduler_.send(std::move(submit)); },
                          [&](message::Steer steer) { scheduler_.send(std::move(steer)); },
                          [&](message::Prioritize change) { scheduler_.send(std::move(change)); },
                          [&](message::Retry retry) { scheduler_.send(std::move(retry)); },
                          [&](message::ResizeService resize) { scheduler_.send(std::move(resize)); },
                          [&](message::Status status) { for_status_.send(std::move(status)); },
                          [&](auto question) { for_history_.send(std::move(question)); }},
               read_request(frame, asker));
  });
}

}  // namespace troupe::service
