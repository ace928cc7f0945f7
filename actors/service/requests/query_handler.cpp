#include "actors/service/requests/query_handler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "actors/service/requests/ranking.hpp"
#include "actors/service/requests/sweep.hpp"
#include "actors/service/store/job_store.hpp"
#include "config/settings_notes.hpp"

namespace troupe::service {
namespace {

using Clock = std::chrono::steady_clock;

// The other half of the sockets' room is for requests that are answered at once.
constexpr size_t most_held = RequestSockets::most_unanswered / 2;
constexpr int64_t most_held_for_a_key = most_held / 4;
constexpr std::chrono::milliseconds look_interval{25};

// A page ends once it has this much, whatever its limit.
constexpr size_t page_bytes = 1 << 20;

constexpr const char* event_columns = "seq, time, job_id, kind, fields";

Json event_in(const Database::Row& row) {
  Json event{
      {"seq", row.integer(0)}, {"time", row.real(1)}, {"job_id", row.integer(2)}, {"kind", row.text(3)}};
  event.update(Json::parse(row.text(4)));
  return event;
}

bool is_awaited(const message::Events& events) {
  const auto& has_left = events.asker.caller.has_left;
  return Clock::now() < events.deadline && !(has_left && *has_left);
}

// The gateway admits only known words.
std::string among(std::string_view column, const std::set<std::string>& words) {
  return words.empty() ? "1" : fmt::format("{} IN ('{}')", column, fmt::join(words, "', '"));
}

// How many of the rows make a page.
size_t page_size(const std::vector<Database::Row>& rows, int64_t limit, size_t text_column) {
  size_t count = 0;
  for (size_t bytes = 0; count < std::min<size_t>(rows.size(), limit) && bytes < page_bytes; ++count)
    bytes += rows[count].text(text_column).size();
  return count;
}

Json base_in(const Slots& slots) {
  const std::optional<BaseNeeds>& base = slots.base();
  if (!base) return nullptr;
  return {{"model", base->model},
          {"slots", slots.held_by_base()},
          {"ranks", base->ranks},
          {"threads", base->threads.value_or(0)}};
}

// A reason is the text of some client's job, so only the operator sees it.
Json gpus_left_out(const Slots& slots, bool with_reasons) {
  Json gpus = Json::array();
  for (const auto& [index, fault] : slots.left_out())
    gpus.push_back({{"gpu", fault.id}, {"reason", with_reasons ? fault.reason : "a job found it faulty"}});
  return gpus;
}

}  // namespace

QueryHandler::QueryHandler(const std::filesystem::path& database, ServiceFacts facts, Responder& responder,
                           const QueryHandlerAddress& self)
    : database_(database, Database::Mode::read),
      facts_(std::move(facts)),
      responder_(responder),
      self_(self) {}

bool QueryHandler::answer(const Asker& asker, const std::function<Json()>& read) {
  Json reply;
  if (!responder_.attempt(asker, [&] { database_.transact([&] { reply = read(); }); })) return true;
  if (!reply.is_null()) responder_.accept(asker, reply);
  return !reply.is_null();
}

JobRecord QueryHandler::visible_job(const Asker& asker, int64_t id) {
  std::optional<JobRecord> job = JobStore::find_in(database_, id);
  if (!job || !asker.may_see(job->owner)) throw Refusal::of_unknown_job(id);
  return std::move(*job);
}

int64_t QueryHandler::last_seq() {
  return database_.number("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'");
}

std::string QueryHandler::why_waiting(const JobRecord& job, const Asker& asker) const {
  if (job.progress.pending) return *job.progress.pending;
  std::string holdup = holdup_for(job, asker);
  if (job.slots_needed <= job.fewest_asked()) return holdup;
  return fmt::format("no layout of it fits on fewer than {} ranks; {}", job.slots_needed, holdup);
}

std::string QueryHandler::holdup_for(const JobRecord& job, const Asker& asker) const {
  const int64_t needed = job.fewest_slots();
  const int64_t quota = job.owner ? capacity_.quota.value_or(INT64_MAX) : INT64_MAX;
  if (needed > capacity_.slots.for_jobs()) return capacity_.slots.shortage_for(needed);
  if (needed > quota) return quota_shortage_for(needed, quota);
  if (holdup_.promised.contains(job.id)) return "other jobs are giving up slots for it";
  if (job.owner && holdup_.at_quota.contains(*job.owner))
    return fmt::format("its key's other jobs leave too little of the quota of {} slot{}", quota,
                       quota == 1 ? "" : "s");
  if (holdup_.reason.empty()) return "it is about to start";
  if (holdup_.job_id == 0 || holdup_.job_id == job.id) return holdup_.reason;
  return fmt::format(
      "{} is ahead of it in the queue, and waits for slots",
      asker.may_see(holdup_.owner) ? fmt::format("job {}", holdup_.job_id) : "another client's job");
}

Json QueryHandler::view_of(const JobRecord& job, const Asker& asker, bool with_details) {
  Json view = job.view();
  view["waiting"] = job.shown_state() == JobState::queued ? Json(why_waiting(job, asker)) : Json();
  if (!with_details) return view;
  view["result"] = job.state == JobState::succeeded ? Json::parse(job.resume_state.result) : Json();
  Json& settings = view["settings"] = Json::object();
  for (const auto& [name, value] : without_notes(JobStore::settings_in(database_, job.id)))
    settings[name] = value.text;
  return view;
}

void QueryHandler::on(const message::Status& status) {
  answer(status.asker, [&]() -> Json {
    return {{"job", view_of(visible_job(status.asker, status.job_id), status.asker, true)}};
  });
}

void QueryHandler::on(const message::List& list) {
  answer(list.asker, [&]() -> Json {
    const std::vector<Database::Row> rows =
        database_.run(fmt::format("SELECT id, record FROM jobs WHERE id < ?1 AND {} AND (?2 IS NULL OR owner "
                                  "= ?2) ORDER BY id DESC LIMIT ?3",
                                  among("state", list.states)),
                      {list.before, Database::or_null(list.asker.caller.key_name), list.limit + 1});
    Json jobs = Json::array();
    for (size_t bytes = 0; jobs.size() < std::min<size_t>(rows.size(), list.limit) && bytes < page_bytes;) {
      const std::string& record = rows[jobs.size()].text(1);
      jobs.push_back(view_of(JobRecord::from(record), list.asker, list.details));
      bytes += list.details ? json_text(jobs.back()).size() : record.size();
    }
    const Json next = jobs.size() < rows.size() ? Json(rows[jobs.size() - 1].integer(0)) : Json();
    return {{"jobs", std::move(jobs)}, {"next", next}};
  });
}

// Names need not differ, and a guess between two unfinished jobs could cancel the wrong one.
void QueryHandler::on(const message::Find& find) {
  answer(find.asker, [&]() -> Json {
    const std::vector<Database::Row> rows = database_.run(
        "SELECT id, finished_at IS NULL FROM jobs WHERE (?1 IS NULL OR owner = ?1) AND json_extract(record, "
        "'$.name') = ?2 ORDER BY 2 DESC, id DESC LIMIT 2",
        {Database::or_null(find.asker.caller.key_name), find.name});
    if (rows.empty()) throw Refusal("not_found", "there is no job named '{}'", find.name);
    if (rows.size() == 2 && rows[1].integer(1) == 1) {
      throw Refusal("conflict", "several unfinished jobs are named '{}', such as {} and {}; give an id",
                    find.name, rows[1].integer(0), rows[0].integer(0));
    }
    return {{"job_id", rows[0].integer(0)}};
  });
}

// A page of jobs may end within a sweep, whose winner must not depend on that.
void QueryHandler::on(const message::Compare& compare) {
  answer(compare.asker, [&]() -> Json {
    std::map<int64_t, JobRecord> jobs;
    std::set<int64_t> sweeps;
    for (const int64_t id : compare.job_ids) {
      const JobRecord& job = jobs[id] = visible_job(compare.asker, id);
      if (job.sweep) sweeps.insert(*job.sweep);
    }
    for (const int64_t sweep : sweeps) {
      for (const Database::Row& row : database_.run("SELECT id, record FROM jobs WHERE id >= ?1 AND id < ?2 "
                                                    "AND json_extract(record, '$.sweep') = ?1",
                                                    {sweep, sweep + most_jobs_in_grid}))
        jobs[row.integer(0)] = JobRecord::from(row.text(1));
    }
    return {{"rankings", rank_jobs(jobs, [&](int64_t id) { return JobStore::settings_in(database_, id); })}};
  });
}

// The + keeps SQLite from an index that is not in the order of seq.
std::vector<Database::Row> QueryHandler::select(const message::Events& events, const char* order,
                                                int64_t limit) {
  const std::optional<std::string>& owner = events.asker.caller.key_name;
  const char* scope =
      events.job_id ? "job_id = ?1" : "(?1 IS NULL OR (SELECT owner FROM jobs WHERE id = job_id) = ?1)";
  return database_.run(
      fmt::format("SELECT {} FROM events WHERE {} AND seq > ?2 AND {} ORDER BY seq {} LIMIT ?3",
                  event_columns, scope, among("+kind", events.kinds), order),
      {events.job_id ? Database::Value(*events.job_id) : Database::or_null(owner), events.after, limit});
}

Json QueryHandler::page_of(message::Events& events, bool may_hold) {
  std::optional<JobState> state;
  if (events.job_id) state = visible_job(events.asker, *events.job_id).shown_state();
  if (const std::optional<int64_t> tail = std::exchange(events.tail, std::nullopt)) {
    const std::vector<Database::Row> newest = select(events, "DESC", *tail);
    events.after = newest.empty() ? last_seq() : newest.back().integer(0) - 1;
  }
  const std::vector<Database::Row> rows = select(events, "ASC", events.limit + 1);
  const size_t count = page_size(rows, events.limit, 4);
  const bool more = count < rows.size();
  events.after = more ? rows[count - 1].integer(0) : last_seq();
  if (may_hold && rows.empty() && !(state && is_final(*state))) return nullptr;
  Json page = Json::array();
  for (size_t row = 0; row < count; ++row) page.push_back(event_in(rows[row]));
  return {{events.list_name, std::move(page)},
          {"cursor", events.after},
          {"more", more},
          {"state", state ? Json(name_of(*state)) : Json()}};
}

void QueryHandler::on(message::Events events) {
  const bool answered = answer(events.asker, [&] {
    Json page = page_of(events, is_awaited(events));
    const auto has_same_key = [&](const message::Events& other) {
      return other.asker.caller.key_name == events.asker.caller.key_name;
    };
    if (page.is_null() && events.asker.caller.key_name &&
        std::ranges::count_if(held_, has_same_key) == most_held_for_a_key)
      throw Refusal("busy", "{} requests with this key are waiting for events already; try again later",
                    most_held_for_a_key);
    if (page.is_null() && held_.size() == most_held)
      throw Refusal("busy", "{} requests are waiting for events already; try again later", most_held);
    return page;
  });
  if (answered) return;
  held_.push_back(std::move(events));
  tick_soon();
}

void QueryHandler::tick_soon() {
  if (!held_.empty() && !std::exchange(tick_coming_, true)) self_.send(message::Tick{}, look_interval);
}

void QueryHandler::on(message::Tick /*tick*/) {
  tick_coming_ = false;
  int64_t newest = INT64_MAX;
  try {
    newest = last_seq();
  } catch (const RunError&) {  // NOLINT(bugprone-empty-catch)
    // Each held request now meets the failure itself, and is told.
  }
  for (message::Events& events : std::exchange(held_, {})) {
    const bool may_hold = is_awaited(events);
    if ((may_hold && events.after == newest) ||
        !answer(events.asker, [&] { return page_of(events, may_hold); }))
      held_.push_back(std::move(events));
  }
  tick_soon();
}

void QueryHandler::on(message::Shutdown /*shutdown*/) {
  for (message::Events& events : std::exchange(held_, {}))
    answer(events.asker, [&] { return page_of(events, false); });
}

Json QueryHandler::curve(const message::Metrics& metrics, const std::string& kind) {
  const std::vector<Database::Row> rows = database_.run(
      fmt::format("SELECT {} FROM events WHERE job_id = ? AND kind = ? ORDER BY step", event_columns),
      {metrics.job_id, kind});
  const int64_t count = std::min(std::ssize(rows), metrics.max_points);
  Json points = Json::array();
  for (int64_t point = 0; point < count; ++point)
    points.push_back(event_in(rows[point * (std::ssize(rows) - 1) / std::max<int64_t>(count - 1, 1)]));
  return points;
}

void QueryHandler::on(const message::Metrics& metrics) {
  answer(metrics.asker, [&]() -> Json {
    visible_job(metrics.asker, metrics.job_id);
    return {{"steps", curve(metrics, "step")},
            {"evaluations", curve(metrics, "evaluation")},
            {"cursor", last_seq()}};
  });
}

void QueryHandler::on(const message::Info& info) {
  answer(info.asker, [&]() -> Json {
    Json jobs;
    for (const std::string_view state : state_names) jobs[std::string(state)] = 0;
    const std::optional<std::string>& owner = info.asker.caller.key_name;
    const Slots& slots = capacity_.slots;
    for (const Database::Row& row :
         owner ? database_.run("SELECT state, count(*) FROM jobs WHERE owner = ? GROUP BY state", {*owner})
               : database_.run("SELECT state, count(*) FROM jobs GROUP BY state"))
      jobs[row.text(0)] = row.integer(1);
    return {{"service",
             {{"version", facts_.version},
              {"started_at", facts_.started_at},
              {"device", slots.has_gpus() ? "gpu" : "cpu"},
              {"slots", slots.is_unlimited() ? Json() : Json(slots.count())},
              {"slots_used",
               slots.held_by_base() +
                   database_.number("SELECT coalesce(sum(slots), 0) FROM jobs WHERE state = 'running'")},
              {"base", base_in(slots)},
              {"gpus_left_out", gpus_left_out(slots, !owner)},
              {"jobs", std::move(jobs)},
              {"requests", responder_.replies()},
              {"refusals", responder_.refusals()}}}};
  });
}

}  // namespace troupe::service
