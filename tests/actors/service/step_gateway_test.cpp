// The gateway between sockets and a desk that the test plays, one message at a time.
#include "actors/service/requests/step_gateway.hpp"

#include <gtest/gtest.h>

#include <future>
#include <nlohmann/json.hpp>
#include <zmq.hpp>

#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::service {
namespace {

class KeptReplies final : public RequestSockets {
 public:
  const std::string& tcp_endpoint() const override { return endpoint_; }
  void start(Receiver /*receiver*/) override {}
  void stop() override {}
  void reply(const Caller& /*caller*/, std::string frame) override {
    replies.push_back(
        unpack_json(frame, {.bytes = 2 << 20, .depth = 8, .entries = 100, .takes_binaries = true}));
  }

  std::vector<Json> replies;

 private:
  std::string endpoint_;
};

class StepGatewayTest : public testing::Test {
 protected:
  // `claimed_bytes` stands for a frame of that size.
  void request(const char* op, const Json& fields = Json::object(), int64_t claimed_bytes = 0) {
    Json whole{{"version", 1}, {"op", op}, {"tag", 7}};
    whole.update(fields);
    Asker asker{
        {.key_name = key_, .has_left = has_left_, .unread_bytes = unread_, .request_bytes = claimed_bytes}};
    const std::string frame = pack_json(whole);
    responder_.attempt(asker, [&] { gateway_->admit(asker, {frame}); });
  }

  void await() { request("await", {{"future", "f"}, {"wait", 60}}); }

  Json answer_last(steps::Reply reply) {
    calls_.back().answer(std::move(reply));
    return sockets_.replies.back();
  }

  std::string last_code() const { return sockets_.replies.back().at("error").at("code"); }
  bool is_last_held() const {
    return std::get<steps::request::Await>(calls_.back().request).wait.count() > 0;
  }

  std::optional<std::string> key_;
  std::shared_ptr<std::atomic<bool>> has_left_ = std::make_shared<std::atomic<bool>>(false);
  std::shared_ptr<std::atomic<int64_t>> unread_ = std::make_shared<std::atomic<int64_t>>(0);
  KeptReplies sockets_;
  Responder responder_{sockets_};
  std::vector<steps::Call> calls_;
  steps::CallAddress desk_{
      [this](steps::Call call, std::chrono::milliseconds) { calls_.push_back(std::move(call)); }};
  const StepGatewayAddress self_{
      [this](message::StepFrame frame, std::chrono::milliseconds) { gateway_.value().on(std::move(frame)); },
      [this](const message::StepAnswer& answer, std::chrono::milliseconds) { gateway_.value().on(answer); }};
  std::optional<StepGateway> gateway_{std::in_place, responder_, desk_, self_};
};

TEST(RequestFrame, OutlastsItsSockets) {
  for (const size_t size : {8, 1000, 1 << 20}) {
    const test::Scratch folder;
    const std::string endpoint = "ipc://" + (folder / "socket").string(), sent(size, 'a');
    std::promise<RequestFrame> received;
    auto sockets = RequestSockets::bind(endpoint, {});
    sockets->start(
        [&](const Caller&, const std::optional<RequestFrame>& frame) { received.set_value(frame.value()); });
    zmq::context_t context;
    zmq::socket_t client(context, zmq::socket_type::dealer);
    client.connect(endpoint);
    ASSERT_TRUE(client.send(zmq::buffer(sent)));
    const RequestFrame frame = received.get_future().get();
    sockets.reset();
    EXPECT_TRUE(frame.bytes == sent);
  }
}

TEST_F(StepGatewayTest, TheOwnerIsTheKey) {
  request("steps");
  key_ = "local";
  request("steps");
  EXPECT_EQ(calls_.at(0).owner, steps::operator_owner);
  EXPECT_EQ(calls_.at(1).owner, "curve:local");
}

TEST_F(StepGatewayTest, WithoutABaseItNamesTheFlag) {
  desk_ = {};
  for (int count = 0; count <= StepGateway::most_waiting; ++count) request("open_session");
  EXPECT_EQ(last_code(), "no_base_model");
  EXPECT_TRUE(test::mentions(sockets_.replies.back().dump(), {"--base_model"}));
}

TEST_F(StepGatewayTest, WaitingRequestsAndTheirBytesAreBounded) {
  for (int count = 0; count < 5; ++count) request("steps", Json::object(), steps::largest_request);
  ASSERT_EQ(calls_.size(), 4);
  EXPECT_EQ(last_code(), "busy");
  EXPECT_EQ(sockets_.replies.back()["tag"], 7);
  answer_last(steps::reply::Done{});
  request("steps", Json::object(), steps::largest_request);
  for (int count = 0; count < StepGateway::most_waiting; ++count) request("steps", Json::object(), 100);
  EXPECT_EQ(calls_.size(), StepGateway::most_waiting + 1);
  EXPECT_EQ(last_code(), "busy");
}

TEST_F(StepGatewayTest, HeldRequestsAreBoundedAndGoWithTheirConnection) {
  key_ = "alice";
  for (int count = 0; count < StepGateway::most_held_for_a_key; ++count) await();
  EXPECT_TRUE(is_last_held());
  await();
  EXPECT_FALSE(is_last_held());
  answer_last(steps::reply::Outcome{});
  EXPECT_EQ(last_code(), "busy");

  key_.reset();
  for (int64_t count = StepGateway::most_held_for_a_key; count < StepGateway::most_held; ++count) await();
  EXPECT_TRUE(is_last_held());
  await();
  EXPECT_FALSE(is_last_held());
  const auto updated = std::make_shared<const steps::reply::Result>(steps::reply::Updated{0.5});
  EXPECT_EQ(answer_last(steps::reply::Outcome{updated})["result"]["gradient_norm"], 0.5);

  *has_left_ = true;
  has_left_ = std::make_shared<std::atomic<bool>>(false);
  await();
  EXPECT_TRUE(is_last_held());
  calls_.front().answer(steps::reply::Outcome{});
  EXPECT_EQ(sockets_.replies.size(), StepGateway::most_held + 2);
}

TEST_F(StepGatewayTest, AConnectionThatDoesNotReadGetsNoResults) {
  *unread_ = StepGateway::most_unread_bytes + 1;
  await();
  answer_last(steps::reply::Outcome{std::make_shared<const steps::reply::Result>(steps::reply::Scores{})});
  EXPECT_EQ(last_code(), "busy");
}

TEST_F(StepGatewayTest, TheDeskMayAnswerAfterItIsGone) {
  await();
  gateway_.reset();
  calls_.back().answer(steps::reply::Outcome{});
  EXPECT_TRUE(sockets_.replies.empty());
}

TEST_F(StepGatewayTest, PiecesAreOfOneRevisionAndShowNoPath) {
  const test::Scratch scratch;
  const steps::reply::Files files{{{"config", scratch.write("a", "{}")},
                                   {"weights", scratch.write("b", std::string(1 << 20, 'x') + "yz")}}};
  request("list_files", {{"path", "p"}});
  const Json listing = answer_last(files);
  EXPECT_EQ(listing["files"], (Json{{"config", 2}, {"weights", (1 << 20) + 2}}));
  const auto read_piece = [&](const char* name, int64_t offset) {
    request("read_file",
            {{"path", "p"}, {"revision", listing["revision"]}, {"name", name}, {"offset", offset}});
    return answer_last(files);
  };
  EXPECT_EQ(read_piece("weights", 0)["data"].get_binary().size(), 1 << 20);
  EXPECT_EQ(read_piece("weights", 1 << 20)["data"], Json::binary({'y', 'z'}));
  EXPECT_EQ(read_piece("config", 3)["error"]["code"], "bad_request");
  EXPECT_EQ(read_piece("../b", 0)["error"]["code"], "not_found");

  const std::filesystem::path newer = scratch.write("c", "[]");
  last_write_time(newer, last_write_time(scratch / "a"));
  rename(newer, scratch / "a");
  EXPECT_EQ(read_piece("weights", 0)["error"]["code"], "conflict");
  remove(scratch / "a");
  const Json refusal = read_piece("weights", 0);
  EXPECT_EQ(refusal["error"]["code"], "conflict");
  EXPECT_EQ((listing.dump() + refusal.dump()).find(scratch.path().string()), std::string::npos);
}

}  // namespace
}  // namespace troupe::service
