// Requests, other runs and clients that get in a service job's way.
#include <zmq.hpp>

#include "actors/service/store/database.hpp"
#include "comm/control/packed_json.hpp"
#include "tests/actors/service/service_fixture.hpp"

namespace troupe::test {
namespace {

class Interference : public Served {
 protected:
  int64_t paused_job(const std::string& name) {
    const int64_t id = submit(name, endless_);
    await_step(id, 2);
    steer("pause", id);
    await_state(id, "paused");
    return id;
  }
};

TEST_F(Interference, CancelOverridesAStopThatWaitsForItsSave) {
  serve({{"slots", "1"}});
  for (const std::string first : {"pause", "preempt"}) {
    const int64_t id = submit(first, endless_ | Flags{{"heartbeat_timeout", "600"}});
    ::kill(await_step(id, 1)["ranks"][0]["pid"], SIGSTOP);
    first == "pause" ? void(steer("pause", id)) : void(submit("urgent", {}, 5));
    await(id, [&](const Json&) { return log_of(id).find("stopping once") != std::string::npos; });
    steer("cancel", id);
    await_state(id, "cancelled");
    EXPECT_FALSE(exists(root_ / first));
  }
}

TEST_F(Interference, APausedJobTakesUpNothingOfAnotherRun) {
  serve();
  for (const std::string strategy : {"steps", "no"}) {
    const int64_t id = paused_job(strategy);
    const Flags other =
        job(strategy, {{"overwrite_output_dir", "true"}, {"save_strategy", strategy}}).get<Flags>();
    ASSERT_EQ(run_program(command("train", other)).status, 0);
    const std::string theirs = read_file(root_ / strategy / "trainer_state.json");
    steer("resume", id);
    EXPECT_TRUE(mentions(await_state(id, "failed")["error"].get<std::string>(), {"another run"}));
    EXPECT_EQ(read_file(root_ / strategy / "trainer_state.json"), theirs);
  }
  const int64_t id = paused_job("continued");
  Running other(command("train", job("continued", endless_ | Flags{{"resume_from_checkpoint", "latest"},
                                                                   {"learning_rate", "0"}})
                                     .get<Flags>()));
  other.await_message("  loss ");
  ::kill(other.id(), SIGTERM);
  other.wait();
  steer("resume", id);
  EXPECT_TRUE(
      mentions(await_state(id, "failed")["error"].get<std::string>(), {"checkpoint-", "another run"}));
}

TEST_F(Interference, FollowersThatHaveLeftFreeTheirPlaces) {
  serve();
  const Json follow{
      {"version", 1}, {"op", "events"}, {"job_id", paused_job("out")}, {"tail", 0}, {"wait", 60}};
  const int64_t before = ask("info")["service"]["requests"];
  int64_t own_requests = 1;
  zmq::context_t context;
  for (int64_t gone = 100; gone <= 600; gone += 100) {
    zmq::socket_t socket(context, zmq::socket_type::dealer);
    socket.connect(service_endpoint_in(state_));
    for (int follower = 0; follower < 100; ++follower) socket.send(zmq::buffer(pack_json(follow)));
    // Its reply shows that all before it have arrived.
    socket.send(zmq::buffer(pack_json({{"version", 1}, {"op", "info"}})));
    zmq::message_t reply;
    ASSERT_TRUE(socket.recv(reply));
    socket.close();
    own_requests += 1;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(40);
    while (ask("info")["service"]["requests"].get<int64_t>() - before - own_requests++ < gone)
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
  }
  EXPECT_EQ(ask("info")["service"]["refusals"], 0);
}

TEST_F(Interference, ACurveHasNoHoleWhereACheckpointOutranItsEvents) {
  serve();
  const int64_t id = paused_job("out");
  const int64_t saved = status(id)["step"];
  service_.reset();
  service::Database database(state_ / "jobs.db", service::Database::Mode::write);
  database.run("DELETE FROM events WHERE kind = 'step' AND step > 1");
  database.run("UPDATE jobs SET record = json_set(record, '$.step', 1)");
  serve();
  steer("resume", id);
  await_step(id, saved + 1, 2);
  const std::vector<Json> steps = events(id, "step", "step");
  for (int64_t step = 1; step <= saved; ++step) EXPECT_EQ(steps.at(step - 1), step);
}

TEST_F(Interference, ANameIsCutBetweenCharacters) {
  serve();
  const std::string start(255, 'a');
  EXPECT_EQ(status(submit("out", {{"run_name", start + "é"}}))["name"], start);
}

}  // namespace
}  // namespace troupe::test
