#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <atomic>
#include <future>

#include "comm/control/rank_protocol.hpp"
#include "comm/control/supervisor_link.hpp"
#include "core/error.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

TEST(Control, MessagesSurviveTheWire) {
  const control::Assignment sent{.settings = {{"seed", {"7", "job.yaml:2"}}},
                                 .model_folder = "model",
                                 .workload = {.train_capacity = {9, 2, 5, 6}},
                                 .stores = {4, 5}};
  const auto assignment = std::get<control::Assignment>(control::decode_order(control::encode(sent)));
  EXPECT_EQ(assignment.settings.at("seed").origin, "job.yaml:2");
  EXPECT_EQ(assignment.workload.train_capacity, sent.workload.train_capacity);
  EXPECT_EQ(assignment.stores, sent.stores);

  const auto step = std::get<control::StepDone>(
      control::decode_report(control::encode(control::StepDone{3, 0.1, 2, 1e-300})));
  EXPECT_EQ(step.loss, 0.1);
  EXPECT_EQ(step.grad_norm, 2);
  EXPECT_EQ(step.learning_rate, 1e-300);
}

TEST(Control, AFrameThatIsCutShortOrPaddedIsRefused) {
  const std::string frame = control::encode(control::PutKey{"key", std::string("a\0b", 3)});
  for (size_t size = 0; size < frame.size(); ++size)
    EXPECT_THROW(control::decode_report(frame.substr(0, size)), RunError);
  EXPECT_THROW(control::decode_report(frame + "x"), RunError);
  EXPECT_THROW(control::decode_report("\xdd\xff\xff\xff\xff"), RunError);
}

TEST(Control, ADamagedFrameGivesAMessageOrARunError) {
  EXPECT_TRUE(rc::check([](size_t position, char byte) {
    std::string frame = control::encode(control::Traced{{{"compute", "matmul", 1, 2}}});
    frame[position % frame.size()] = byte;
    try {
      RC_ASSERT(!control::encode(control::decode_report(frame)).empty());
    } catch (const RunError& error) {
      RC_ASSERT(std::string_view(error.what()).find("malformed") != std::string_view::npos);
    }
  }));
}

TEST(Channel, CarriesAQuestionToTheSupervisorAndTheAnswerToThatRank) {
  const Scratch scratch;
  const std::string endpoint = "ipc://" + (scratch / "socket").string();
  std::unique_ptr<Channel> channel;
  channel = Channel::listen(endpoint, [&](int64_t rank, const std::string& frame) {
    const std::string key = std::get<control::GetKey>(control::decode_report(frame)).key;
    channel->send(rank, control::encode(control::KeyValue{key + std::to_string(rank)}));
  });
  SupervisorLink first(endpoint, 0);
  SupervisorLink second(endpoint, 12);
  EXPECT_EQ(second.get("a"), "a12");
  EXPECT_EQ(first.get("b"), "b0");
}

TEST(Channel, ATrialBeginsOnlyOnceTheSupervisorKnowsOfIt) {
  const Scratch scratch;
  const std::string endpoint = "ipc://" + (scratch / "socket").string();
  std::atomic<int> heard = 0;
  std::unique_ptr<Channel> channel;
  channel = Channel::listen(endpoint, [&](int64_t rank, const std::string&) {
    ++heard;
    channel->send(rank, control::encode(control::Noted{}));
  });
  SupervisorLink link(endpoint, 0);
  for (int trial = 1; trial <= 100; ++trial) {
    link.announce({Trial{"an engine", std::to_string(trial)}});
    ASSERT_EQ(heard, trial);
  }
}

TEST(Channel, WithKeysItAdmitsOnlyAPeerThatHasBoth) {
  // The curve ignores the lowest bits of a secret.
  const ChannelKeys keys{{8}, {16}};
  std::mutex mutex;
  std::vector<int64_t> heard;
  std::unique_ptr<Channel> channel;
  channel = Channel::listen(
      "tcp://127.0.0.1:*",
      [&](int64_t peer, const std::string& frame) {
        const std::lock_guard lock(mutex);
        heard.push_back(peer);
        channel->send(peer, frame);
      },
      keys);
  std::vector<std::unique_ptr<Channel>> strangers;
  for (const auto& wrong : std::vector<std::optional<ChannelKeys>>{std::nullopt, ChannelKeys{{24}, {16}},
                                                                   ChannelKeys{{8}, {24}}}) {
    strangers.push_back(Channel::connect(
        channel->endpoint(), 7 + std::ssize(strangers), [](int64_t, const std::string&) {}, wrong));
    strangers.back()->send(0, "hello");
  }
  // Closing waits for their frames to leave, if they can.
  strangers.clear();
  std::promise<std::string> echo;
  const auto member = Channel::connect(
      channel->endpoint(), 1, [&](int64_t, const std::string& frame) { echo.set_value(frame); }, keys);
  member->send(1, "hello");
  EXPECT_EQ(echo.get_future().get(), "hello");
  const std::lock_guard lock(mutex);
  EXPECT_EQ(heard, std::vector<int64_t>{1});
}

TEST(Channel, WithKeysTheLastFrameArrivesThoughItsSenderHasGone) {
  const ChannelKeys keys{{8}, {16}};
  for (int round = 0; round < 20; ++round) {
    std::promise<void> greeted;
    std::promise<void> gone;
    std::promise<void> last_came;
    auto channel = Channel::listen(
        "tcp://127.0.0.1:*", [&](int64_t, const std::string&) { greeted.set_value(); }, keys);
    const auto receive = [&](int64_t, const std::string& frame) {
      frame == "first" ? gone.get_future().wait() : last_came.set_value();
    };
    const auto peer = Channel::connect(channel->endpoint(), 1, receive, keys);
    peer->send(1, "hello");
    greeted.get_future().wait();
    for (const char* frame : {"first", "last"}) channel->send(1, frame);
    channel.reset();
    gone.set_value();
    ASSERT_EQ(last_came.get_future().wait_for(std::chrono::seconds(30)), std::future_status::ready);
  }
}

}  // namespace
}  // namespace troupe::test
