// An app's hooks. This program is that app, so its ranks start here too.
#include <thread>
#include <troupe/hooks.hpp>

#include "tests/api/library/app.hpp"

namespace troupe::test {
namespace {

void require(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(what);
}

// On two ranks. It fails the job if a collective gives anything but the right values.
class EveryCall final : public StepHook {
 public:
  explicit EveryCall(std::string fault) : fault_(std::move(fault)) {}

  void plan(HookPlanner& planner) override {
    require(fault_ != "throws", "it has no plan");
    rank_ = planner.rank();
    for (DeviceFloats* floats : {&source_, &sum_, &shared_}) *floats = planner.allocate(size);
    half_ = planner.allocate(size / 2);
    const RankGroup both{"both", {0, planner.ranks() - 1}};
    planner.all_reduce(both, fault_ == "stray" ? DeviceFloats{sum_.data + 1, size} : sum_);
    planner.reduce_scatter(both, source_, half_);
    if (fault_ != "alone" || rank_ == 0) planner.broadcast({"other", both.members}, shared_);
    gradient_ = planner.gradient();
    pieces_ = planner.gradient_pieces();
  }

  void after_step(FinishedStep& step) override {
    if (fault_ == "gives up" && rank_ == 1 && step.step() == 3) {
      std::this_thread::sleep_for(std::chrono::milliseconds(500));  // The step's save could finish meanwhile.
      throw std::runtime_error("the hook gave up");
    }
    if (step.step() > 1) {
      require(step.read(sum_) == ramp(3), "all_reduce");
      require(step.read(shared_) == ramp(1), "broadcast");
      const std::vector<float> sums = ramp(3);
      require(std::ranges::equal(step.read(half_), std::span(sums).subspan(rank_ * size / 2, size / 2)),
              "reduce_scatter");
    }
    for (const DeviceFloats& floats : {source_, sum_, shared_})
      step.write(ramp(static_cast<float>(rank_ + 1)), floats);

    const auto count_nonzero = [&](DeviceFloats floats) {
      return floats.size - std::ranges::count(step.read(floats), 0.0F);
    };
    int64_t in_pieces = 0;
    for (const GradientPiece& piece : pieces_) {
      require(piece.tensor.ends_with(".weight") && piece.rows * piece.columns == piece.values.size,
              "a piece");
      in_pieces += count_nonzero(piece.values);
    }
    require(in_pieces > 0 && in_pieces == count_nonzero(gradient_), "the pieces");
  }

 private:
  static constexpr int64_t size = 300'000;  // More than moves to the host at once.

  static std::vector<float> ramp(float slope) {
    std::vector<float> values(size);
    for (int64_t i = 0; i < size; ++i) values[i] = slope * static_cast<float>(i);
    return values;
  }

  const std::string fault_;
  int64_t rank_ = 0;
  DeviceFloats source_, sum_, shared_, half_, gradient_;
  std::vector<GradientPiece> pieces_;
};

class AppHooks : public App {
 protected:
  event::Ended run_with(const std::string& fault) {
    JobOptions options = from_file(layout_);
    options.hooks = fault;
    return Job(options).wait();
  }

  const Flags layout_{{"num_processes", "2"}, {"zero_stage", "2"}, {"max_steps", "3"}, {"max_restarts", "0"}};
};

TEST_F(AppHooks, MakeEachCollectiveAndLeaveTheTrainingAsItWas) {
  ASSERT_EQ(run_with("").message, "");
  expect_weights_of_the_file_job(layout_);
}

TEST_F(AppHooks, WithAnUnsoundPlanAreRefusedBeforeStepOne) {
  for (const auto& [fault, words] :
       Flags{{"throws", "it has no plan"}, {"stray", "lie neither within"}, {"alone", "other"}}) {
    const event::Ended ended = run_with(fault);
    EXPECT_EQ(ended.state, State::refused) << ended.message;
    EXPECT_THAT(ended.message, HasSubstr(words));
  }
  EXPECT_TRUE(events_.await<event::Step>().empty());
}

TEST_F(AppHooks, ThatThrowFailTheJobAndNotTheApp) {
  const event::Ended ended = run_with("gives up");
  EXPECT_EQ(ended.state, State::failed);
  EXPECT_THAT(ended.message, HasSubstr("the hook gave up"));
  EXPECT_FALSE(std::filesystem::exists(scratch_ / "out/checkpoint-3"));
}

TEST_F(AppHooks, CannotStartJobsFromARankThatSkippedRankMain) {
  ::setenv("TROUPE_HOOKS", ":", 1);  // NOLINT(concurrency-mt-unsafe): no job is running.
  const std::string refusal = refusal_from([&] { run_with(""); });
  ::unsetenv("TROUPE_HOOKS");  // NOLINT(concurrency-mt-unsafe)
  EXPECT_THAT(refusal, HasSubstr("call troupe::rank_main first"));
}

StepHooks make_hooks(const std::string& fault) {
  StepHooks hooks;
  hooks.push_back(std::make_unique<EveryCall>(fault));
  return hooks;
}

}  // namespace
}  // namespace troupe::test

int main(int argc, char** argv) {
  if (const std::optional<int> status = troupe::rank_main(argc, argv, troupe::test::make_hooks))
    return *status;
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
