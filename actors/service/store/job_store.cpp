#include "actors/service/store/job_store.hpp"

#include <bit>
#include <nlohmann/json.hpp>

namespace troupe::service {
namespace {

// `record` is JobRecord::stored(), of which the other columns repeat what queries need: `state` as clients
// see it, and `slots` as held. A local client's `owner` is empty. AUTOINCREMENT keeps the numbers of removed
// rows from coming back.
constexpr const char* schema = R"(
CREATE TABLE jobs (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  owner TEXT NOT NULL,
  request_id TEXT,
  slots INTEGER NOT NULL,
  state TEXT NOT NULL,
  finished_at REAL,
  record TEXT NOT NULL,
  UNIQUE (owner, request_id));
CREATE INDEX jobs_by_state ON jobs (state);
CREATE INDEX jobs_by_finish ON jobs (finished_at) WHERE finished_at IS NOT NULL;

CREATE TABLE submissions (
  job_id INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
  digest TEXT NOT NULL,
  settings TEXT NOT NULL);

CREATE TABLE events (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  job_id INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
  kind TEXT NOT NULL,
  time REAL NOT NULL,
  step INTEGER NOT NULL,
  fields TEXT NOT NULL);
CREATE INDEX events_by_job ON events (job_id);
CREATE INDEX events_by_step ON events (job_id, kind, step);
)";

}  // namespace

JobStore::JobStore(const std::filesystem::path& path, const Limits& limits)
    : database_(path, Database::Mode::write), limits_(limits) {
  const int64_t version = database_.number("PRAGMA user_version");
  if (version > schema_version) {
    throw InputError(
        "{} has schema version {}, and this troupe knows {}; use a newer troupe, or another state_dir",
        path.string(), version, schema_version);
  }
  if (version < 1 && database_.number("SELECT count(*) FROM sqlite_master") > 0)
    throw InputError("{} is another program's database; choose another state_dir", path.string());
  // With a write-ahead log, readers never wait for the writer.
  database_.script(
      "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8388608; PRAGMA foreign_keys = ON");
  if (version < 1)
    write(Sync::nothing,
          [&] { database_.script(fmt::format("{} PRAGMA user_version = {}", schema, schema_version)); });
  finished_jobs_ = database_.number("SELECT count(*) FROM jobs WHERE finished_at IS NOT NULL");
}

std::vector<JobRecord> JobStore::unfinished() {
  std::vector<JobRecord> jobs;
  for (const Database::Row& row :
       database_.run("SELECT record FROM jobs WHERE state IN ('queued', 'running', 'paused')"))
    jobs.push_back(JobRecord::from(row.text(0)));
  return jobs;
}

std::optional<JobRecord> JobStore::find_in(Database& database, int64_t id) {
  const std::vector<Database::Row> rows = database.run("SELECT record FROM jobs WHERE id = ?", {id});
  return rows.empty() ? std::nullopt : std::optional(JobRecord::from(rows[0].text(0)));
}

GivenSettings JobStore::settings_in(Database& database, int64_t id) {
  return settings_from(
      Json::parse(database.run("SELECT settings FROM submissions WHERE job_id = ?", {id}).at(0).text(0)));
}

std::optional<JobStore::Submission> JobStore::find_submission(const std::optional<std::string>& owner,
                                                              const std::string& request_id) {
  const std::vector<Database::Row> rows = database_.run(
      "SELECT id, digest FROM jobs JOIN submissions ON job_id = id WHERE owner = ? AND request_id = ?",
      {owner.value_or(""), request_id});
  if (rows.empty()) return std::nullopt;
  return Submission{rows[0].integer(0), rows[0].text(1)};
}

JobRecord JobStore::add(JobRecord job, const GivenSettings& settings, const std::string& digest,
                        const std::string& reason) {
  write(Sync::nothing, [&] {
    insert(job, settings, digest);
    update(job);
    append(job.id, JobEvent::of_state(job, reason));
  });
  return job;
}

std::vector<JobRecord> JobStore::add_sweep(const std::vector<CheckedJob>& jobs, const std::string& digest) {
  std::vector<JobRecord> added;
  write(Sync::nothing, [&] {
    for (const CheckedJob& checked : jobs) {
      JobRecord& job = added.emplace_back(checked.record);
      insert(job, checked.settings, digest);
      job.sweep = added.front().id;
      update(job);
      append(job.id, JobEvent::of_state(job, "submitted"));
    }
  });
  return added;
}

// Gives the job its id. Its row is complete only after update().
void JobStore::insert(JobRecord& job, const GivenSettings& settings, const std::string& digest) {
  database_.run("INSERT INTO jobs (owner, request_id, slots, state, record) VALUES (?, ?, 0, '', '')",
                {job.owner.value_or(""), Database::or_null(job.request_id)});
  job.id = database_.number("SELECT last_insert_rowid()");
  database_.run("INSERT INTO submissions VALUES (?, ?, ?)",
                {job.id, digest, json_text(stored_settings(settings))});
}

void JobStore::save(const JobRecord& job, const std::vector<JobEvent>& events, Sync may_lose) {
  const int64_t finished = finished_jobs_ + (is_final(job.state) ? 1 : 0);
  const int64_t until_trim = events_until_trim_[job.id] - std::ssize(events);
  write(may_lose, [&] {
    update(job);
    for (const JobEvent& event : events) append(job.id, event);
    if (until_trim < 0) {
      for (const std::string_view kind : event_kinds) trim(job.id, std::string(kind));
    }
    if (finished <= limits_.finished_jobs) return;
    database_.run(
        "DELETE FROM jobs WHERE id IN (SELECT id FROM jobs WHERE finished_at IS NOT NULL ORDER BY "
        "finished_at LIMIT ?)",
        {finished - limits_.finished_jobs});
  });
  finished_jobs_ = std::min(finished, limits_.finished_jobs);
  events_until_trim_[job.id] = until_trim < 0 ? limits_.events_of_a_kind / 10 : until_trim;
  if (job.state != JobState::running) events_until_trim_.erase(job.id);
}

void JobStore::skip_sequence_numbers() {
  write(Sync::nothing,
        [&] { database_.run("UPDATE sqlite_sequence SET seq = seq + 1000000 WHERE name = 'events'"); });
}

void JobStore::write(Sync may_lose, const std::function<void()>& body) {
  database_.script(may_lose == Sync::nothing ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
  database_.transact(body);
}

void JobStore::update(const JobRecord& job) {
  database_.run(
      "UPDATE jobs SET state = ?, slots = ?, finished_at = ?, record = ? WHERE id = ?",
      {name_of(job.shown_state()), job.slots_held, Database::or_null(job.finished_at), job.stored(), job.id});
}

void JobStore::append(int64_t id, const JobEvent& event) {
  if (event.kind == JobEvent::rewind) {
    database_.run("DELETE FROM events WHERE job_id = ? AND kind IN ('step', 'evaluation') AND step > ?",
                  {id, event.step});
    return;
  }
  // A run may resume between a step and its evaluation.
  if (event.kind == "evaluation")
    database_.run("DELETE FROM events WHERE job_id = ? AND kind = 'evaluation' AND step = ?",
                  {id, event.step});
  database_.run("INSERT INTO events (job_id, kind, time, step, fields) VALUES (?, ?, ?, ?, ?)",
                {id, std::string(event.kind), event.time, event.step, event.fields});
}

// Leaves room for a tenth of the limit. The newest half of the limit stays whole.
void JobStore::trim(int64_t id, const std::string& kind) {
  const int64_t limit = limits_.events_of_a_kind;
  const int64_t room = limit - limit / 10;
  if (database_.number("SELECT count(*) FROM events WHERE job_id = ? AND kind = ?", {id, kind}) <= room)
    return;
  const bool is_curve = kind == "step" || kind == "evaluation";
  const Database::Row newest_old =
      database_
          .run(
              "SELECT seq, step FROM events WHERE job_id = ? AND kind = ? ORDER BY seq DESC LIMIT 1 OFFSET ?",
              {id, kind, is_curve ? limit / 2 : room})
          .at(0);
  if (!is_curve) {
    database_.run("DELETE FROM events WHERE job_id = ? AND kind = ? AND seq <= ?",
                  {id, kind, newest_old.integer(0)});
    return;
  }
  // One point stays for each stretch of steps. With powers of two, a later trim keeps a subset of them.
  const auto stretch = static_cast<int64_t>(std::bit_ceil<uint64_t>(newest_old.integer(1) / (limit / 4) + 1));
  database_.run(
      "DELETE FROM events WHERE job_id = ?1 AND kind = ?2 AND seq <= ?3 AND seq NOT IN "
      "(SELECT min(seq) FROM events WHERE job_id = ?1 AND kind = ?2 GROUP BY step / ?4)",
      {id, kind, newest_old.integer(0), stretch});
}

}  // namespace troupe::service
