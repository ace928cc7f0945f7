// All that surrounds cuDNN, on the stand-in runtime: the choice of plans, the scratch memory and the kernels.
#include "kernels/cuda/cudnn/planned_attention.hpp"

#include <gmock/gmock.h>

#include <cstring>
#include <deque>
#include <numeric>
#include <random>

#include "core/cuda/cuda_calls.hpp"
#include "core/cuda/cuda_device.hpp"
#include "tests/cuda/cudnn/calls.hpp"
#include "tests/cuda/cudnn/plans/fake_planner.hpp"
#include "tests/standin/libraries/standin.hpp"

namespace troupe::test {
namespace {

using namespace cuda::cudnn;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Lengths = std::vector<int32_t>;

constexpr Heads small{3, 1, 16};

Extent extent_of(const Lengths& lengths) {
  return {std::accumulate(lengths.begin(), lengths.end(), 0), std::ssize(lengths),
          *std::max_element(lengths.begin(), lengths.end())};
}

// An operand's memory from its first element to its last: zeros, with or without its marks.
std::vector<std::byte> image_of(const View& view, int index, bool marked) {
  const int64_t size = size_of(view.dtype);
  std::vector<std::byte> bytes(((view.rows - 1) * view.stride + view.cols) * size);
  for (int64_t row = 0; marked && row < view.rows; ++row) {
    for (int64_t col = 0; col < view.cols; ++col) {
      const uint16_t value = mark(index, row, col);
      std::memcpy(&bytes[(row * view.stride + col) * size], &value, sizeof(value));
    }
  }
  return bytes;
}

class CudnnPlans : public testing::Test {
 protected:
  ~CudnnPlans() override { stream_->synchronize(); }

  void start(int architecture, PlannedAttention::OpenPlanner open = nullptr) {
    cudaStream_t handle = cuda::Work(*stream_, "finding the handle").handle();
    if (!open) open = [this, handle] { return make_fake_planner(handle, log_); };
    attention_.emplace(device_, architecture, handle, options_, open);
  }

  // A plan's trial gives the next of `defects_`, if any is left.
  std::string prepare(const Call& call) {
    const auto check = [this](const Extent&, bool, const PlannedAttention::Run&) -> Defect {
      if (defects_.empty()) return std::nullopt;
      const std::string defect = defects_.front();
      defects_.pop_front();
      return defect.empty() ? Defect() : defect;
    };
    return attention_->prepare(call, 64 << 20, check).value_or("");
  }

  // Returns why cuDNN does not take both passes.
  std::string prepare(const Heads& heads, const Extent& largest) {
    const kernel::AttentionBackward call = backward_call(heads, largest);
    const std::string forward = prepare(call_of(call.forward));
    return forward + prepare(call_of(call));
  }

  // Launches one pass on marked inputs and returns whether it was taken. If so, its results must have their
  // marks, and otherwise none. Nothing else may change.
  bool launch(const Heads& heads, const Lengths& lengths, bool backward) {
    kernel::AttentionBackward call = backward_call(heads, extent_of(lengths));
    kernel::Attention& forward = call.forward;
    const PerOperand<View*> views{&forward.query,       &forward.key,       &forward.value,
                                  &forward.output,      &forward.log_sum,   &call.output_gradient,
                                  &call.query_gradient, &call.key_gradient, &call.value_gradient};
    const Layout layout{.backward = backward};
    std::vector<Buffer> buffers;
    for (int index = 0; index < layout.operands(); ++index) {
      const std::vector<std::byte> image = image_of(*views[index], index, !layout.writes(index));
      views[index]->data = buffers.emplace_back(upload(image)).view().data;
    }
    Lengths offsets{0};
    std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(offsets));
    forward.pattern.offsets.data = buffers.emplace_back(upload(offsets)).view().data;

    const standin::Counts before = standin::counts();
    const int requests = log_.requests;
    const bool taken = attention_->launch(backward ? call_of(call) : call_of(forward));
    const standin::Counts after = standin::counts();
    stalled_ |= log_.requests != requests || after.allocations != before.allocations ||
                after.stream_synchronizations != before.stream_synchronizations;

    for (int index = 0; index < layout.operands(); ++index) {
      EXPECT_TRUE(download(buffers[index]) == image_of(*views[index], index, taken || !layout.writes(index)))
          << "operand " << index;
    }
    if (taken) {
      Lengths padded = lengths;
      padded.resize(last_shape().capacity.documents);
      EXPECT_EQ(log_.runs.back().lengths, padded);
      EXPECT_EQ(log_.runs.back().faults, 0);
    } else {
      EXPECT_EQ(standin::counts().kernel_launches, before.kernel_launches);
    }
    return taken;
  }

  const GraphShape& last_shape() const { return log_.runs.at(log_.runs.size() - 1).shape; }

  template <class T>
  Buffer upload(const std::vector<T>& values) {
    const auto bytes = static_cast<int64_t>(values.size() * sizeof(T));
    const Buffer host = device_.allocate(Memory::host, DType::u8, bytes, "a test");
    Buffer buffer = device_.allocate(Memory::device, DType::u8, bytes, "a test");
    std::memcpy(host.view().data, values.data(), bytes);
    stream_->copy(host.view(), buffer.view());
    stream_->synchronize();
    return buffer;
  }

  std::vector<std::byte> download(const Buffer& buffer) {
    const Buffer host = device_.allocate(Memory::host, DType::u8, buffer.view().bytes(), "a test");
    stream_->copy(buffer.view(), host.view());
    stream_->synchronize();
    return {host.view().as<std::byte>(), host.view().as<std::byte>() + host.view().bytes()};
  }

  cuda::CudaDevice device_{0};
  std::unique_ptr<Stream> stream_ = device_.make_stream("compute");
  PlannerLog log_;
  std::deque<std::string> defects_;
  std::vector<std::string> warnings_;
  Trials trials_;
  const GpuKernelOptions options_{.trials = &trials_,
                                  .warn = [this](const std::string& text) { warnings_.push_back(text); }};
  std::optional<PlannedAttention> attention_;
  bool stalled_ = false;  // Some launch planned, allocated or waited.
};

TEST_F(CudnnPlans, BringEveryElementToItsPlace) {
  std::mt19937 generator(1);
  const auto any = [&](int least, int most) { return std::uniform_int_distribution(least, most)(generator); };
  for (const int architecture : {hopper, ada}) {
    for (const Heads& heads : {small, Heads{2, 2, 32}, Heads{4, 2, 16, Merged::value_only, DType::f16}}) {
      start(architecture);
      prepare(heads, {6 * 70, 6, 70});
      for (int trial = 0; trial < 3; ++trial) {
        Lengths lengths(any(1, 6));
        for (int32_t& length : lengths) length = any(0, 2) == 0 ? 0 : any(1, 70);
        lengths[any(1, static_cast<int>(lengths.size())) - 1] = any(1, 70);
        for (const bool backward : {false, true}) EXPECT_TRUE(launch(heads, lengths, backward));
      }
    }
  }
  EXPECT_FALSE(stalled_);
}

TEST_F(CudnnPlans, TakeABatchThatFillsTheCapacity) {
  for (const int architecture : {hopper, ada}) {
    // The second has more documents than a block has threads.
    for (const Lengths& lengths : {Lengths{64, 64}, Lengths(256, 1)}) {
      start(architecture);
      prepare(small, extent_of(lengths));
      for (const bool backward : {false, true}) EXPECT_TRUE(launch(small, lengths, backward));
    }
  }
  EXPECT_FALSE(stalled_);
}

TEST_F(CudnnPlans, AreSharedByLayersAndChosenByCost) {
  start(hopper);
  for (int layer = 0; layer < 3; ++layer) prepare(small, {2000, 16, 1024});
  EXPECT_EQ(log_.requests, 8);
  const auto capacity_for = [&](const Lengths& lengths) {
    EXPECT_TRUE(launch(small, lengths, false));
    return last_shape().capacity;
  };
  EXPECT_EQ(capacity_for({256, 3}), (Extent{2048, 8, 256}));
  EXPECT_EQ(capacity_for({257, 3}), (Extent{2048, 8, 1024}));
  EXPECT_EQ(capacity_for(Lengths(9, 2)), (Extent{2048, 16, 256}));
  EXPECT_FALSE(stalled_);
}

TEST_F(CudnnPlans, AreNeverMadeForACallThatWasNotPrepared) {
  start(hopper);
  EXPECT_FALSE(launch(small, {20}, true));
  prepare(small, {64, 2, 64});
  EXPECT_FALSE(launch(small, {65}, true));
  EXPECT_FALSE(launch(small, {1, 1, 1}, true));
  EXPECT_FALSE(stalled_);
}

TEST_F(CudnnPlans, FollowTheScratchMemoryWhenItGrows) {
  start(ada);
  prepare(small, {64, 2, 64});
  const int64_t frees = standin::counts().frees;
  prepare(small, {300, 1, 300});
  EXPECT_GT(standin::counts().frees, frees);
  EXPECT_TRUE(launch(small, {300}, true));
  EXPECT_TRUE(launch(small, {5, 5}, true));
}

TEST_F(CudnnPlans, ServeTheSmallerBatchesIfTheLargestAreRefused) {
  log_.refuses = [](const GraphShape& shape) {
    return shape.layout.backward && shape.capacity.longest > 256;
  };
  start(ada);
  EXPECT_THAT(prepare(small, {2000, 16, 1024}), AllOf(HasSubstr("16 documents"), HasSubstr("1024 tokens"),
                                                      HasSubstr("the fake planner refuses")));
  EXPECT_TRUE(launch(small, {300}, false));
  EXPECT_FALSE(launch(small, {300}, true));
  EXPECT_TRUE(launch(small, {200}, true));
  EXPECT_FALSE(stalled_);
}

TEST_F(CudnnPlans, TakeDenseCopiesFromTheFirstFailedTrialOn) {
  defects_ = {"it is wrong"};
  start(hopper);
  EXPECT_EQ(prepare(small, {100, 2, 50}), "");
  for (const bool backward : {false, true}) {
    EXPECT_TRUE(launch(small, {10}, backward));
    EXPECT_EQ(last_shape().layout.strides[operand::query], small.query * small.size);
  }
  EXPECT_THAT(warnings_, ElementsAre(AllOf(HasSubstr("it is wrong"), HasSubstr("dense copies"))));
}

TEST_F(CudnnPlans, AreAllDroppedIfOneFailsEvenThen) {
  defects_ = {"", "it is wrong", "it is still wrong"};
  start(hopper);
  EXPECT_THAT(prepare(small, {100, 2, 50}), HasSubstr("it is wrong"));
  EXPECT_FALSE(launch(small, {10}, false));
  EXPECT_THAT(warnings_, ElementsAre(AllOf(HasSubstr("it is wrong"), HasSubstr("longer"))));
}

TEST_F(CudnnPlans, KeepWithinTheirMemoryLimit) {
  start(hopper);
  prepare(small, {64, 1, 64});
  log_.workspace_bytes = 64 << 20;
  EXPECT_THAT(prepare(small, {256, 1, 256}), HasSubstr("over 64 MiB"));
  EXPECT_FALSE(launch(small, {200}, false));
  EXPECT_TRUE(launch(small, {50}, false));
}

TEST_F(CudnnPlans, AreKeptApartByTheirWindows) {
  start(hopper);
  kernel::Attention windowed = backward_call(small, {100, 2, 50}).forward;
  windowed.pattern.window = 8;
  EXPECT_EQ(prepare(call_of(windowed)), "");
  EXPECT_FALSE(launch(small, {30}, false));
  prepare(small, {100, 2, 50});
  EXPECT_TRUE(launch(small, {30}, false));
  EXPECT_EQ(last_shape().layout.window, 0);
}

TEST_F(CudnnPlans, LoadTheLibraryOnceAndOnlyForACallThatItMightTake) {
  int attempts = 0;
  start(hopper, [&]() -> std::unique_ptr<Planner> {
    ++attempts;
    throw Refusal("it is missing");
  });
  EXPECT_THAT(prepare({3, 1, 16, Merged::all, DType::f32}, {100, 2, 50}), HasSubstr("float32"));
  EXPECT_EQ(attempts, 0);
  EXPECT_THAT(prepare(small, {100, 2, 50}), HasSubstr("it is missing"));
  EXPECT_FALSE(launch(small, {10}, true));
  EXPECT_EQ(attempts, 1);
}

}  // namespace
}  // namespace troupe::test
