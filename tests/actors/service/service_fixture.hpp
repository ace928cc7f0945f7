// The built program as a service, and a client of it.
#pragma once

#include <gtest/gtest.h>

#include <csignal>
#include <thread>

#include "comm/control/service_client.hpp"
#include "tests/harness/program.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {

class Served : public testing::Test {
 protected:
  Words serve_command(const Flags& flags = {}) const {
    Words words = command("serve", Flags{{"state_dir", state_}, {"slots", "2"}} | flags);
    words.insert(words.end(), {"--use_cpu", "--no_dashboard"});
    return words;
  }

  // Kills the one that is running. Returns the new one's messages.
  std::string serve(const Flags& flags = {}) {
    std::string messages = service_.emplace(serve_command(flags)).await_message("Listening on");
    client_.emplace(service_endpoint_in(state_));
    return messages;
  }

  Json job(const std::string& name, const Flags& more = {}) const {
    return fixture_job("llama") |
           Flags{{"output_dir", root_ / name},
                 {"per_device_train_batch_size", "2"},
                 {"lr_scheduler_type", "constant"},
                 {"learning_rate", "0.001"},
                 {"logging_steps", "1"},
                 {"max_steps", "2"}} |
           more;
  }

  Json reply_to(const char* op, Json fields = Json::object()) {
    fields["op"] = op;
    return client_->ask(std::move(fields));
  }

  Json ask(const char* op, Json fields = Json::object()) {
    Json reply = reply_to(op, std::move(fields));
    if (reply["ok"] != true) throw RunError("{} was refused: {}", op, reply.dump());
    return reply;
  }

  static std::string code_in(const Json& reply) {
    return reply["ok"] == true ? "ok" : reply["error"]["code"];
  }

  int64_t submit(const std::string& name, const Flags& more = {}, int priority = 0) {
    return ask("submit", {{"request_id", name}, {"job", job(name, more)}, {"priority", priority}})["job_id"];
  }

  Json status(int64_t id) { return ask("status", {{"job_id", id}})["job"]; }
  std::string steer(const char* op, int64_t id) { return code_in(reply_to(op, {{"job_id", id}})); }

  // Throws if the job ends otherwise, or after a minute.
  Json await(int64_t id, const std::function<bool(const Json&)>& is_reached) {
    for (const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);;) {
      Json now = status(id);
      if (is_reached(now)) return now;
      if (!now["finished_at"].is_null() || std::chrono::steady_clock::now() > deadline)
        throw RunError("the job came only to {}", now.dump());
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

  Json await_state(int64_t id, const char* state) {
    return await(id, [&](const Json& now) { return now["state"] == state; });
  }

  Json await_step(int64_t id, int64_t step, int64_t run = 1) {
    return await(id, [&](const Json& now) {
      return now["runs"] == run && now["step"] >= step && !now["ranks"].empty();
    });
  }

  // All of a job's events of one kind.
  std::vector<Json> events(int64_t id, const char* kind, const char* field) {
    std::vector<Json> values;
    for (Json page{{"more", true}, {"cursor", 0}}; page["more"] == true;) {
      page = ask("events", {{"job_id", id}, {"kinds", Json::array({kind})}, {"after", page["cursor"]}});
      for (const Json& event : page["events"]) values.push_back(event[field]);
    }
    return values;
  }

  std::string log_of(int64_t id) { return Json(events(id, "log", "text")).dump(); }

  Scratch scratch_;
  const std::filesystem::path root_ = canonical(scratch_.path());
  const std::filesystem::path state_ = root_ / "state";
  const Flags endless_{{"max_steps", "1000000"}};
  std::optional<Running> service_;
  std::optional<ServiceClient> client_;
};

}  // namespace troupe::test
