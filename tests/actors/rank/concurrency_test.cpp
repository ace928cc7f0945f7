// What must hold whatever the timing, and what must really happen at the same time.

#include <gtest/gtest.h>

#include <atomic>

#include "actors/rank/communicator.hpp"
#include "core/cpu/cpu_stream.hpp"
#include "tests/harness/meeting.hpp"
#include "tests/harness/thread_job.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

Flags four_ranks(int stage) {
  return fixture_job("llama") | Flags{{"num_processes", "4"},
                                      {"tensor_parallel_size", "2"},
                                      {"zero_stage", std::to_string(stage)},
                                      {"per_device_train_batch_size", "1"},
                                      {"gradient_accumulation_steps", "2"},
                                      {"learning_rate", "0.01"},
                                      {"max_steps", "4"},
                                      {"eval_steps", "3"},
                                      {"eval_split", "0.4"}};
}

class Stage : public testing::TestWithParam<int> {};

TEST_P(Stage, NoDelayOnStreamsOrMessagesChangesABit) {
  const Trained calm = train(four_ranks(GetParam()));
  for (uint64_t seed = 0; seed < 5; ++seed) {
    const Trained delayed = train(four_ranks(GetParam()), {.delay_seed = 10 * GetParam() + seed});
    EXPECT_EQ(delayed.losses(), calm.losses()) << seed;
    EXPECT_TRUE(delayed.weights == calm.weights) << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Zero, Stage, testing::Range(0, 4));

TEST(Threads, TheirNumberChangesNoBit) {
  // Enough tokens that the kernels split their work.
  std::string rows;
  for (int copy = 0; copy < 60; ++copy) rows += read_file(fixture("models/rows.jsonl"));
  const Scratch scratch;
  const Flags job = fixture_job("qwen3") | Flags{{"dataset_name", scratch.write("rows.jsonl", rows)},
                                                 {"per_device_train_batch_size", "200"},
                                                 {"max_steps", "3"}};
  const Trained one = train(job);
  for (const char* threads : {"2", "5"}) {
    const Trained many = train(job | Flags{{"cpu_threads", threads}});
    EXPECT_EQ(many.losses(), one.losses());
    EXPECT_TRUE(many.weights == one.weights);
  }
}

TEST(Broadcast, ACorruptedBatchIsCaughtByTheRankThatGotIt) {
  int broadcasts = 0;
  const auto enqueue = [&](int64_t rank, GroupKind kind, Group& group, Stream& stream,
                           const Collective& call) {
    group.enqueue(stream, call);
    if (rank != 3 || kind != GroupKind::batch || ++broadcasts != 4) return;
    CpuStream::from(stream).enqueue("corrupt",
                                    [call] { call.whole.as<int32_t>()[call.whole.size() / 2] ^= 1; });
  };
  const Trained trained = try_training(four_ranks(0), {.enqueue = enqueue});
  ASSERT_EQ(trained.errors.size(), 4);
  EXPECT_TRUE(mentions(trained.errors[3], {"micro-batch 1 of step 2", "checksum"}));
  EXPECT_LT(trained.steps.size(), 2);
}

TEST(Broadcast, ABadIdThatPassesTheChecksumIsReportedByTheKernel) {
  const auto enqueue = [](int64_t rank, GroupKind kind, Group& group, Stream& stream,
                          const Collective& call) {
    group.enqueue(stream, call);
    if (rank != 1 || kind != GroupKind::batch) return;
    CpuStream::from(stream).enqueue("forge", [block = call.whole] {
      block.as<int32_t>()[sizeof(BatchHeader) / sizeof(int32_t) + 1] = 9000;
      *block.as<uint64_t>() = BatchLayout::checksum_of(block);
    });
  };
  const Trained trained =
      try_training(four_ranks(0) | Flags{{"eval_on_start", "false"}}, {.enqueue = enqueue});
  EXPECT_TRUE(mentions(trained.errors.at(1), {"step 1", "index 9000 at position 1", "limit is 61"}));
}

// On rank 0, the first gradient reduction is held open until a tensor collective with a later ticket has
// both started and finished. Compute must run in between, so this shows that it overlaps too.
TEST(Groups, TwoOfThemHaveCollectivesInFlightAtOnce) {
  Meeting reduction_started;
  Meeting tensor_call_finished;
  std::atomic<bool> reduction_enqueued = false;
  std::atomic<int> meetings = 0;
  bool tensor_call_chosen = false;
  const auto enqueue = [&](int64_t rank, GroupKind kind, Group& group, Stream& stream,
                           const Collective& call) {
    CpuStream& cpu = CpuStream::from(stream);
    if (rank == 0 && kind == GroupKind::data && !reduction_enqueued.exchange(true)) {
      cpu.enqueue("start", [&] { reduction_started.arrive(); });
      group.enqueue(stream, call);
      cpu.enqueue("hold", [&] { meetings += tensor_call_finished.await() ? 1 : 0; });
    } else if (rank == 0 && kind == GroupKind::tensor && reduction_enqueued &&
               !std::exchange(tensor_call_chosen, true)) {
      cpu.enqueue("hold", [&] { meetings += reduction_started.await() ? 1 : 0; });
      group.enqueue(stream, call);
      cpu.enqueue("finish", [&] { tensor_call_finished.arrive(); });
    } else {
      group.enqueue(stream, call);
    }
  };
  const Trained held = train(four_ranks(0), {.enqueue = enqueue});
  EXPECT_EQ(meetings, 2);
  EXPECT_TRUE(held.weights == train(four_ranks(0)).weights);
}

// Stores what an actor is sent.
template <class... Messages>
void record_into(Address<Messages...>& address, std::vector<std::string>& log, const std::string& name) {
  address =
      Address<Messages...>([&log, name]([[maybe_unused]] const Messages& message, std::chrono::milliseconds) {
        if constexpr (requires { message.ticket; })
          log.push_back(name + " " + std::to_string(message.ticket));
      }...);
}

TEST(Communicator, EnqueuesOnlyInItsTurnAndPassesItOnAtOnce) {
  struct IdleGroup final : Group {
    void enqueue(Stream& /*stream*/, const Collective& /*call*/) override {}
    void abort() override {}
  } group;
  std::vector<std::string> log;
  Directory directory;
  record_into(directory.compute, log, "enqueued");
  record_into(directory.communicators[{GroupKind::data}], log, "turn");
  CpuDevice device;
  Meeting end_of_test;
  CpuStream stream(device, "tensor group");
  stream.enqueue("unfinished", [&] { end_of_test.await(); });
  Communicator communicator({GroupKind::tensor}, group, stream, directory);

  communicator.on(message::CollectiveRequest{.ticket = 2});
  communicator.on(message::CollectiveRequest{.ticket = 1});
  communicator.on(message::CollectiveRequest{.ticket = 4});
  EXPECT_TRUE(log.empty());
  communicator.on(message::Turn{1});
  EXPECT_EQ(log, (std::vector<std::string>{"enqueued 1", "enqueued 2", "turn 3"}));
  end_of_test.arrive();
}

}  // namespace
}  // namespace troupe::test
