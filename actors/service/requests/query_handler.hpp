// Answers the requests that only read, from a connection of its own to the store. So it shows only what has
// been committed, and never waits for a write.
#pragma once

#include "actors/service/protocol.hpp"
#include "actors/service/scheduling/slots.hpp"
#include "actors/service/store/database.hpp"

namespace troupe::service {

struct ServiceFacts {
  std::string version;
  double started_at = 0;
  Slots slots;  // As at the start.
};

class QueryHandler {
 public:
  QueryHandler(const std::filesystem::path& database, ServiceFacts facts, Responder& responder,
               const QueryHandlerAddress& self);

  void on(const message::Status& status);
  void on(const message::List& list);
  void on(const message::Find& find);
  void on(const message::Compare& compare);
  void on(message::Events events);
  void on(const message::Metrics& metrics);
  void on(const message::Info& info);
  void on(message::Holdup holdup) { holdup_ = std::move(holdup); }
  void on(message::Capacity capacity) { capacity_ = std::move(capacity); }
  void on(message::Tick);
  void on(message::Shutdown);

 private:
  // Runs `read` in one transaction and replies with its result, unless null. Returns whether it replied.
  bool answer(const Asker& asker, const std::function<Json()>& read);

  JobRecord visible_job(const Asker& asker, int64_t id);
  Json view_of(const JobRecord& job, const Asker& asker, bool with_details);
  std::string why_waiting(const JobRecord& job, const Asker& asker) const;
  std::string holdup_for(const JobRecord& job, const Asker& asker) const;
  int64_t last_seq();
  std::vector<Database::Row> select(const message::Events& events, const char* order, int64_t limit);

  // Returns null if the request is to wait for new events. Advances `events.after` past all that was read.
  Json page_of(message::Events& events, bool may_hold);
  Json curve(const message::Metrics& metrics, const std::string& kind);
  void tick_soon();

  Database database_;
  const ServiceFacts facts_;
  Responder& responder_;
  const QueryHandlerAddress& self_;
  std::vector<message::Events> held_;
  message::Capacity capacity_{facts_.slots};
  message::Holdup holdup_;
  bool tick_coming_ = false;
};

}  // namespace troupe::service
