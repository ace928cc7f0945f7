// The convolution and the delta rule as the sampler runs them: from a state in a slot, and back into one.
#include <rapidcheck.h>

#include <algorithm>

#include "tests/kernels/delta_batch.hpp"

namespace troupe::test {
namespace {

// Documents between rows that no call may touch.
struct SlottedBatch {
  std::vector<int64_t> lengths;
  Values slots;  // Each document's two.
  int64_t margin = 0;

  int64_t rows() const { return DeltaBatch{lengths}.tokens() + 2 * margin; }

  // One more than the documents name.
  int64_t slot_count() const { return static_cast<int64_t>(*std::ranges::max_element(slots)) + 2; }

  kernel::StateSlots place(Workbench& bench) const {
    Values offsets{static_cast<double>(margin)};
    for (const int64_t length : lengths) offsets.push_back(offsets.back() + static_cast<double>(length));
    const View starts = bench.indices(offsets);
    return {starts, bench.matrix(std::ssize(lengths), 2, slots, DType::i32)};
  }
};

// Each document starts from zeros, from its own slot or from slot 0, which none writes.
SlottedBatch any_slotted_batch() {
  SlottedBatch batch{.margin = any(0, 2)};
  for (int64_t slot = any(1, 4); slot > 0; --slot) {
    const int64_t source = any(-1, 1);
    batch.lengths.push_back(any(0, 11));
    batch.slots.push_back(static_cast<double>(source == 1 ? slot : source));
    batch.slots.push_back(static_cast<double>(slot));
  }
  return batch;
}

SlottedBatch every_kind_of_start() {
  return {{1, 0, 19, 0, 2, 0}, {1, 1, 0, 2, 0, 3, -1, 4, -1, 5, 6, 6}, 1};
}

View contiguous_states(Workbench& bench, const kernel::DeltaHeads& heads, int64_t slots) {
  const int64_t rows = slots * heads.value_heads * heads.key_size;
  return bench.random(1, rows * heads.value_size, 1, DType::f32).reshaped(rows, heads.value_size);
}

Case convolution_steps(const SlottedBatch& batch, int64_t channels, int64_t size) {
  return [=](Workbench& bench) {
    bench.launch(kernel::ConvolutionSteps{
        batch.place(bench), bench.random(batch.rows(), channels, 2), bench.random(channels, size),
        bench.filled(batch.rows(), channels, 7), bench.random(batch.slot_count() * (size - 1), channels)});
  };
}

kernel::DeltaInputs without_offsets(const kernel::DeltaHeads& heads, const Views& views) {
  return {heads, {}, views[0], views[1], views[2], views[3], views[4], views[5], views[6]};
}

Case delta_steps(const SlottedBatch& batch, kernel::DeltaHeads heads, double log_rate = -3) {
  return [=](Workbench& bench) {
    const Views inputs = DeltaBatch{{batch.rows()}, heads, log_rate}.random_inputs(bench);
    bench.launch(kernel::DeltaSteps{batch.place(bench), without_offsets(heads, inputs),
                                    bench.filled(batch.rows(), inputs[2].cols, 7),
                                    contiguous_states(bench, heads, batch.slot_count())});
  };
}

// Consecutive parts of the tokens, of which some may be empty.
std::vector<Range> any_cut() {
  std::vector<Range> parts{{0, any(1, 12)}};
  for (int64_t more = any(0, 4); more > 0; --more)
    parts.push_back(Range{0, any(0, 9)}.shifted(parts.back().end));
  return parts;
}

// One document for a part of a sequence. Its state stays in slot 0 or moves between the two slots.
kernel::StateSlots slots_of_part(Workbench& bench, const std::vector<Range>& parts, size_t index) {
  const auto slot_after = [](size_t part) { return static_cast<double>(part / 2 % 2); };
  const View offsets =
      bench.indices({static_cast<double>(parts[index].begin), static_cast<double>(parts[index].end)});
  return {offsets,
          bench.matrix(1, 2, {index == 0 ? -1 : slot_after(index - 1), slot_after(index)}, DType::i32)};
}

TEST(ConvolutionSteps, MatchesItsReference) {
  EXPECT_TRUE(always_matches_reference([] {
    return convolution_steps(any_slotted_batch(), any(1, 20), any(1, kernel::largest_convolution_size));
  }));
  EXPECT_TRUE(matches_in_every_type(convolution_steps(every_kind_of_start(), 277, 4)));
}

TEST(ConvolutionSteps, HasTheBitsOfOnePassHoweverASequenceIsCut) {
  EXPECT_TRUE(rc::check([] {
    const std::vector<Range> parts = any_cut();
    const int64_t tokens = parts.back().end;
    const int64_t size = any(1, kernel::largest_convolution_size);
    const Case run = [&](Workbench& bench) {
      const View input = bench.random(tokens, 11);
      const View weight = bench.random(11, size);
      const View whole = bench.output(tokens, 11);
      const View pieces = bench.output(tokens, 11);
      const View history = bench.output(2 * (size - 1), 11);
      bench.launch(kernel::CausalConvolution{offsets_of_lengths(bench, {tokens}), input, weight, whole});
      for (size_t i = 0; i < parts.size(); ++i)
        bench.launch(
            kernel::ConvolutionSteps{slots_of_part(bench, parts, i), input, weight, pieces, history});
      RC_ASSERT(bench.read(pieces) == bench.read(whole));
    };
    on_reference_and_backends(run, float_types.at(any(0, 2)));
  }));
}

TEST(DeltaSteps, MatchesItsReference) {
  EXPECT_TRUE(always_matches_reference([] {
    const int64_t key_heads = any(1, 2);
    return delta_steps(any_slotted_batch(),
                       {key_heads, key_heads == 1 ? any(1, 2) : 2, any(1, 20), any(1, 20)},
                       static_cast<double>(any(-4, 8)));
  }));
}

TEST(DeltaSteps, MatchesItsReferenceWithLargeGroupsAndWideHeads) {
  EXPECT_TRUE(matches_in_every_type(delta_steps(every_kind_of_start(), {2, 6, 5, 3})));
  EXPECT_TRUE(
      matches_in_every_type(delta_steps(every_kind_of_start(), {1, 1, kernel::largest_delta_key_size, 83})));
}

TEST(DeltaSteps, AgreesWithOnePassAndHasTheSameBitsHoweverASequenceIsCut) {
  EXPECT_TRUE(rc::check([] {
    const std::vector<Range> parts = any_cut();
    const DeltaBatch batch{{parts.back().end}, {1, any(1, 2), any(1, 12), any(1, 12)}};
    on_reference_and_backends([&](Workbench& bench) {
      const Views inputs = batch.random_inputs(bench);
      const auto in_steps = [&](const std::vector<Range>& cut) {
        const View output = bench.output(batch.tokens(), inputs[2].cols);
        const View states = contiguous_states(bench, batch.heads, 2);
        for (size_t i = 0; i < cut.size(); ++i)
          bench.launch(kernel::DeltaSteps{slots_of_part(bench, cut, i), without_offsets(batch.heads, inputs),
                                          output, states});
        return bench.read(output);
      };
      const Values pieces = in_steps(parts);
      RC_ASSERT(pieces == in_steps({{0, batch.tokens()}}));
      RC_ASSERT(static_cast<bool>(near(pieces, bench.read(batch.forward(bench, inputs)))));
    });
  }));
}

}  // namespace
}  // namespace troupe::test
