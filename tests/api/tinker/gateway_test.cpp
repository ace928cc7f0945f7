// The gateway on a socket, with the test in the desk's place.
#include <gmock/gmock.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "api/tinker/tinker_gateway.hpp"
#include "tests/api/tinker/raw_client.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

namespace reply = steps::reply;
using Cause = reply::Refusal::Cause;

constexpr const char* alice = "X-API-Key: tml-alice\r\n";
constexpr const char* bob = "x-api-key: tml-bob\r\n";
const std::string poll_request = post("/api/v1/retrieve_future", R"({"request_id": "f"})", alice);

class TinkerGatewayTest : public testing::Test {
 protected:
  TinkerGatewayTest() {
    std::filesystem::permissions(scratch.write("keys", "tml-alice\ntml-bob\n"),
                                 std::filesystem::perms::owner_read);
    gateway.emplace("127.0.0.1", 0, scratch / "keys", desk);
  }

  steps::Call next_call() {
    std::unique_lock lock(mutex);
    TROUPE_ASSERT(arrived.wait_for(lock, std::chrono::seconds(60), [&] { return !calls.empty(); }));
    steps::Call call = std::move(calls.front());
    calls.pop_front();
    return call;
  }

  // For a request that the desk never sees.
  Received ask(std::string_view request) { return RawClient(gateway->port()).ask(request); }

  Received ask(std::string_view request, steps::Reply reply) {
    RawClient client(gateway->port());
    client.send(request);
    last = next_call();
    last.answer(std::move(reply));
    return client.receive();
  }

  Received result(reply::Result value) {
    return ask(poll_request, reply::Outcome{std::make_shared<reply::Result>(std::move(value))});
  }

  const Scratch scratch;
  std::mutex mutex;
  std::condition_variable arrived;
  std::deque<steps::Call> calls;
  steps::Call last;
  const steps::CallAddress desk{[this](steps::Call call, std::chrono::milliseconds) {
    const std::lock_guard lock(mutex);
    calls.push_back(std::move(call));
    arrived.notify_all();
  }};
  std::optional<TinkerGateway> gateway;
};

std::string get(std::string_view path, std::string_view headers = "") {
  return fmt::format("GET {} HTTP/1.1\r\n{}\r\n", path, headers);
}

nlohmann::json json_in(const Received& received) { return nlohmann::json::parse(received.body); }

TEST_F(TinkerGatewayTest, ChecksTheKeyAndTheSizeBeforeTheBody) {
  for (const char* key : {"", "X-API-Key: tml-alic\r\n"}) {
    const Received refused = ask(post_head("/api/v1/forward_backward", 100, key));
    EXPECT_EQ(refused.status, 401);
    EXPECT_TRUE(mentions(refused.body, {"detail", "tinker_api_key"}));
  }
  EXPECT_EQ(ask(post_head("/api/v1/forward_backward", steps::largest_request + 1, alice)).status, 413);
}

TEST_F(TinkerGatewayTest, GivesEachKeyItsOwnOwner) {
  EXPECT_EQ(ask(post("/api/v1/create_session", "{}", alice), reply::Id{"s"}).body, R"({"session_id":"s"})");
  const std::string first = last.owner;
  ask(post("/api/v1/create_session", "{}", bob), reply::Id{"t"});
  EXPECT_THAT(first, testing::MatchesRegex("tinker:[0-9a-f]{64}"));
  EXPECT_NE(last.owner, first);
}

TEST_F(TinkerGatewayTest, LetsTheSdkRepeatOnlyWhatWasBusy) {
  for (const auto& [cause, status] : {std::pair{Cause::bad_request, 400},
                                      {Cause::not_found, 404},
                                      {Cause::gone, 410},
                                      {Cause::busy, 429},
                                      {Cause::failure, 424}}) {
    const Received refused = ask(poll_request, reply::Refusal{cause, "\"why\"\xFF"});
    EXPECT_EQ(refused.status, status);
    EXPECT_EQ(json_in(refused)["detail"], "\"why\"\uFFFD");
  }
  const Received unknown = ask(post("/api/v1/copy_weights", "{}", alice));
  EXPECT_EQ(unknown.status, 404);
  EXPECT_TRUE(mentions(unknown.body, {"copy_weights"}));
  EXPECT_EQ(ask(post("/api/v1/forward_backward", "{}", alice)).status, 400);
  EXPECT_EQ(ask(get("/api/v1/samplers/%4", alice)).status, 400);
}

TEST_F(TinkerGatewayTest, WordsEachOutcome) {
  EXPECT_EQ(ask(poll_request, reply::Outcome{}).status, 408);
  EXPECT_EQ(result(reply::Refusal{Cause::bad_request, "no"}).body, R"({"category":"user","error":"no"})");
  EXPECT_EQ(result(reply::Refusal{Cause::failure, "no"}).body, R"({"category":"server","error":"no"})");
  EXPECT_EQ(result(reply::Updated{2}).body, R"({"metrics":{"grad_norm":2.0}})");
  EXPECT_EQ(result(reply::Updated{NAN}).body, "{}");
  EXPECT_EQ(result(reply::Saved{"", "p"}).body, R"({"sampling_session_id":"p"})");
  const Received samples = result(reply::Samples{{{{0x04030201}, {}, true}}});
  EXPECT_TRUE(mentions(samples.head, {"application/x-protobuf"}));
  EXPECT_EQ(samples.body, "\x0A\x08\x08\x01\x12\x04\x01\x02\x03\x04");
}

TEST_F(TinkerGatewayTest, NamesAFolderSoThatTheSdkKeepsAllOfIt) {
  const auto name = [&](const reply::Base& base) {
    return json_in(ask(get("/api/v1/samplers/p", alice), base))["base_model"];
  };
  EXPECT_EQ(name({"org/model", "org/model"}), "org/model");
  EXPECT_EQ(name({"tiny", "/models/tiny"}), "/models/tiny/");
  EXPECT_EQ(name({"tiny", "/srv/models/tiny"}), "/srv/models/tiny");
}

TEST_F(TinkerGatewayTest, HoldsHundredsOfPollsOnItsFewThreads) {
  constexpr int polls = 200;
  std::deque<RawClient> clients;
  std::vector<steps::Call> waiting;
  for (int index = 0; index < polls; ++index) {
    clients.emplace_back(gateway->port()).send(poll_request);
    waiting.push_back(next_call());
  }
  for (int index = polls - 1; index >= 0; --index) {
    waiting[index].answer(reply::Outcome{std::make_shared<reply::Result>(reply::Id{std::to_string(index)})});
    EXPECT_EQ(json_in(clients[index].receive())["model_id"], std::to_string(index));
  }
}

TEST_F(TinkerGatewayTest, TakesAnswersDuringAndAfterItsEnd) {
  RawClient client(gateway->port());
  client.send(poll_request);
  const steps::Call unanswered = next_call();
  std::deque<RawClient> others;
  std::vector<steps::Call> racing;
  for (int index = 0; index < 50; ++index) {
    others.emplace_back(gateway->port()).send(poll_request);
    racing.push_back(next_call());
  }
  const std::jthread answers([&] {
    for (const steps::Call& call : racing) call.answer(reply::Outcome{});
  });
  gateway.reset();
  unanswered.answer(reply::Outcome{});
  EXPECT_EQ(client.receive().status, 0);
}

TEST_F(TinkerGatewayTest, StreamsAFileToWhoeverHasItsLink) {
  std::string bytes;
  for (int number = 0; number < 50'000; ++number) bytes += std::to_string(number);
  const reply::Files files{{{"a.bin", scratch.write("a", bytes)}}};
  const std::string route =
      "/api/v1/training_runs/s%3Atrain:0/checkpoints/external_weights/end/external_weights_urls";
  EXPECT_EQ(ask(get(route, fmt::format("{}Host: a/b@c\r\n", bob))).status, 400);
  const std::string url =
      json_in(ask(get(route, fmt::format("{}Host: lab:81\r\n", bob)), files))["urls"]["a.bin"];
  ASSERT_TRUE(url.starts_with("http://lab:81/download/"));
  const std::string owner = last.owner;
  std::string link = url.substr(url.find("/download/"));

  EXPECT_EQ(ask(get(link), files).body, bytes);
  EXPECT_EQ(last.owner, owner);
  EXPECT_EQ(std::get<steps::request::FindFiles>(last.request).path,
            "tinker://s:train:0/external_weights/end");
  EXPECT_EQ(ask(get(link + "/../../keys"), files).status, 404);
  EXPECT_EQ(ask(post_head(link, 100)).status, 403);
  link.replace(0, 11, "/download/0");  // Alice's key is the first.
  EXPECT_EQ(ask(get(link)).status, 403);
}

TEST_F(TinkerGatewayTest, ListsTheNewestSavesFirstAndDeletesThem) {
  const reply::Saves saves{
      {{.path = "tinker://m/weights/a"},
       {.path = "tinker://m/sampler_weights/b", .kind = steps::SaveKind::sampler_weights, .time = 61},
       {.path = "tinker://m/weights/c"}}};
  const nlohmann::json page = json_in(ask(get("/api/v1/checkpoints?limit=1&offset=1", alice), saves));
  EXPECT_EQ(page["cursor"]["total_count"], 3);
  EXPECT_EQ(page["checkpoints"].dump(),
            R"([{"checkpoint_id":"sampler_weights/b","checkpoint_type":"sampler","size_bytes":0,)"
            R"("time":"1970-01-01T00:01:01Z","tinker_path":"tinker://m/sampler_weights/b"}])");
  EXPECT_EQ(ask(get("/api/v1/checkpoints?offset=-1", alice)).status, 400);

  const auto deletion = [](const char* rest) {
    return fmt::format("DELETE /api/v1/training_runs/m/checkpoints/{} HTTP/1.1\r\n{}\r\n", rest, alice);
  };
  EXPECT_EQ(ask(deletion("weights/a"), reply::Done{}).status, 200);
  EXPECT_EQ(std::get<steps::request::DeleteSave>(last.request).path, "tinker://m/weights/a");
  EXPECT_EQ(ask(deletion("weights/a/publish")).status, 404);
}

TEST_F(TinkerGatewayTest, RefusesAPortThatIsTaken) {
  EXPECT_TRUE(
      refuses([&] { const TinkerGateway second("127.0.0.1", gateway->port(), scratch / "keys", desk); },
              {"cannot listen", "tinker_port"}));
}

}  // namespace
}  // namespace troupe::test
