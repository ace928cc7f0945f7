#include <fcntl.h>

#include <zmq.hpp>
#include <zmq_addon.hpp>

#include "core/file.hpp"
#include "tests/actors/service/service_fixture.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

class Access : public Served {
 protected:
  Access() {
    for (const char* folder : {"clients", "work"}) fs::create_directory(root_ / folder);
    for (const char* name : {"server", "clients/alice", "clients/bob", "stranger"})
      EXPECT_EQ(run_program({"keys", root_ / name}).status, 0);
  }

  Flags tcp_flags() const {
    return {{"listen", "tcp://127.0.0.1:*"},       {"server_key", root_ / "server.key_secret"},
            {"client_keys", root_ / "clients"},    {"allow_dir", root_ / "work"},
            {"allow_read_dir", fixture("models")}, {"slots", "1"}};
  }

  void serve_tcp() {
    const std::string messages = serve(tcp_flags());
    const size_t start = messages.find("tcp://");
    endpoint_ = messages.substr(start, messages.find('\n', start) - start);
  }

  void connect_as(const std::string& name, std::chrono::milliseconds timeout = std::chrono::seconds(30)) {
    client_.emplace(endpoint_,
                    ClientKeys{read_certificate(root_ / "server.key").public_key,
                               read_secret_certificate(root_ / (name + ".key_secret"))},
                    timeout);
  }

  zmq::socket_t dealer(const std::string& endpoint, int timeout_milliseconds = 30'000) {
    zmq::socket_t socket(context_, zmq::socket_type::dealer);
    socket.set(zmq::sockopt::linger, 0);
    socket.set(zmq::sockopt::rcvtimeo, timeout_milliseconds);
    socket.set(zmq::sockopt::sndtimeo, timeout_milliseconds);
    socket.connect(endpoint);
    return socket;
  }

  // Null if no reply comes.
  static Json exchange(zmq::socket_t& socket, const Words& frames) {
    zmq::multipart_t message;
    for (const std::string& frame : frames) message.addstr(frame);
    if (!frames.empty() && !message.send(socket)) return nullptr;
    if (!message.recv(socket)) return nullptr;
    return unpack_json(message.remove().to_string(), {1 << 20, 8, 1000});
  }

  zmq::context_t context_;
  std::string endpoint_;
  const std::string info_ = pack_json({{"version", 1}, {"op", "info"}, {"tag", "mine"}});
};

TEST_F(Access, OnlyListedKeysGetAReply) {
  serve_tcp();
  connect_as("stranger", std::chrono::milliseconds(300));
  EXPECT_THROW(submit("work/out"), RunError);
  zmq::socket_t unencrypted = dealer(endpoint_, 300);
  EXPECT_TRUE(exchange(unencrypted, {info_}).is_null());
  connect_as("clients/alice");
  EXPECT_EQ(ask("info")["service"]["requests"], 0);
}

TEST_F(Access, AClientHasOnlyItsOwnJobsAndFolders) {
  serve_tcp();
  connect_as("clients/alice");
  for (const char* name : {"work/../outside", "work/shared"})
    EXPECT_EQ(code_in(reply_to("submit", {{"job", job(name)}})), "forbidden");
  const int64_t first = submit("work/troupe-clients/alice/long", endless_);
  const int64_t second = submit("work/troupe-clients/alice/later");

  connect_as("clients/bob");
  for (const char* op : {"status", "cancel", "pause", "resume", "logs", "events", "metrics"})
    EXPECT_EQ(steer(op, first), "not_found") << op;
  EXPECT_TRUE(ask("list")["jobs"].empty());
  EXPECT_TRUE(ask("events")["events"].empty());
  const int64_t third = ask("submit", {{"request_id", "work/troupe-clients/alice/long"},
                                       {"job", job("work/troupe-clients/bob/long")}})["job_id"];

  // A link that appears after the submission is found at the start.
  fs::create_directory(root_ / "outside");
  fs::create_directory_symlink(root_ / "outside", root_ / "work/troupe-clients/alice/later");
  client_.emplace(service_endpoint_in(state_));
  EXPECT_EQ(steer("cancel", first), "ok");
  EXPECT_TRUE(mentions(await_state(second, "failed")["error"].get<std::string>(),
                       {"output_dir", "outside the folders"}));
  EXPECT_TRUE(fs::is_empty(root_ / "outside"));
  EXPECT_EQ(await_state(third, "succeeded")["owner"], "bob");
}

TEST_F(Access, MalformedAndOversizedRequestsAreRefusedAndTheServiceGoesOn) {
  serve();
  zmq::socket_t socket = dealer(service_endpoint_in(state_));
  EXPECT_EQ(code_in(exchange(socket, {""})), "bad_request");
  EXPECT_EQ(code_in(exchange(socket, {"{}"})), "bad_request");
  EXPECT_EQ(code_in(exchange(socket, {info_, info_})), "bad_request");
  EXPECT_EQ(code_in(exchange(socket, {std::string(10'000, '\x91')})), "too_large");
  EXPECT_EQ(code_in(exchange(socket, {pack_json(std::string(300'000, 'x'))})), "too_large");
  const Json refusal = exchange(socket, {pack_json({{"version", 2}, {"tag", 7}})});
  EXPECT_EQ(code_in(refusal), "unsupported_version");
  EXPECT_EQ(refusal["tag"], 7);
  zmq::socket_t dropped = dealer(service_endpoint_in(state_), 300);
  EXPECT_TRUE(exchange(dropped, {std::string(5 << 20, 'x')}).is_null());
  EXPECT_EQ(exchange(socket, {"", info_})["tag"], "mine");
  EXPECT_EQ(exchange(socket, {info_})["service"]["refusals"], 6);
}

TEST_F(Access, HeldRequestsLeaveRoomForOthers) {
  serve();
  zmq::socket_t socket = dealer(service_endpoint_in(state_));
  const std::string poll = pack_json({{"version", 1}, {"op", "events"}, {"wait", 60}});
  for (int request = 0; request < 512; ++request) socket.send(zmq::buffer(poll));
  EXPECT_EQ(code_in(exchange(socket, {poll})), "busy");
  const int64_t id = submit("out");
  for (int request = 0; request < 512; ++request)
    ASSERT_EQ(exchange(socket, {})["events"].at(0)["job_id"], id);
}

TEST_F(Access, SubmissionsBeyondThoseBeingCheckedAreRefusedAtOnce) {
  serve();
  fs::copy(fixture("models/llama"), root_ / "slow");
  // Opening a leased file waits for the lease's holder, who hears of it by this signal.
  std::optional<File> lease(std::in_place, root_ / "slow/config.json", File::Mode::read);
  ::fcntl(lease->descriptor(), F_SETSIG, SIGURG);
  if (::fcntl(lease->descriptor(), F_SETLEASE, F_WRLCK) != 0)
    GTEST_SKIP() << "no leases here: " << system_reason();
  zmq::socket_t socket = dealer(service_endpoint_in(state_));
  const std::string slow = pack_json({{"version", 1},
                                      {"op", "submit"},
                                      {"request_id", "same"},
                                      {"job", job("out", {{"model_name_or_path", root_ / "slow"}})}});
  for (int request = 0; request < 64; ++request) socket.send(zmq::buffer(slow));
  EXPECT_EQ(code_in(exchange(socket, {slow})), "busy");
  lease.reset();
  for (int request = 0; request < 64; ++request) ASSERT_EQ(exchange(socket, {})["job_id"], 1);
}

TEST_F(Access, AnUnsafeServiceDoesNotStart) {
  const auto refusal = [&](const Flags& flags) {
    const Ended ended = run_program(serve_command(flags));
    return ended.status == 2 ? ended.messages : "";
  };
  EXPECT_TRUE(mentions(refusal({{"listen", "tcp://127.0.0.1:*"}}), {"--server_key", "--client_keys"}));
  EXPECT_TRUE(mentions(refusal(tcp_flags() | Flags{{"client_keys", root_ / "none"}}), {".key files"}));
  EXPECT_TRUE(mentions(refusal(tcp_flags() | Flags{{"allow_dir", root_}}), {"TCP clients' jobs may use"}));
  fs::permissions(root_ / "clients", fs::perms(0755));
  EXPECT_TRUE(mentions(refusal({{"state_dir", root_ / "clients"}}), {"chmod 700"}));
  serve();
  EXPECT_EQ(fs::status(state_).permissions(), fs::perms::owner_all);
  EXPECT_TRUE(mentions(refusal({}), {"another service"}));
  EXPECT_EQ(ask("info")["service"]["slots"], 2);
}

}  // namespace
}  // namespace troupe::test
