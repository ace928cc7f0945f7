#include "comm/control.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "comm/supervisor_link.hpp"
#include "core/error.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

TEST(Control, MessagesSurviveTheWire) {
  const control::Assignment sent{.settings = {{"seed", {"7", "job.yaml:2"}}},
                                 .model_folder = "model",
                                 .train_capacity = {9, 2, 5, 6},
                                 .stores = {4, 5}};
  const auto assignment = std::get<control::Assignment>(control::decode_order(control::encode(sent)));
  EXPECT_EQ(assignment.settings.at("seed").origin, "job.yaml:2");
  EXPECT_EQ(assignment.train_capacity, sent.train_capacity);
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

}  // namespace
}  // namespace troupe::test
