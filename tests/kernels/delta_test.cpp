#include <cmath>

#include "tests/kernels/delta_batch.hpp"

namespace troupe::test {
namespace {

Case convolution_passes(const std::vector<int64_t>& lengths, int64_t channels, int64_t size,
                        bool frozen = false) {
  return [=](Workbench& bench) {
    const int64_t tokens = DeltaBatch{lengths}.tokens();
    const View offsets = offsets_of_lengths(bench, lengths);
    const View input = bench.random(tokens, channels, 2);
    const View weight = bench.random(channels, size);
    bench.launch(kernel::CausalConvolution{offsets, input, weight, bench.output(tokens, channels)});
    bench.launch(kernel::CausalConvolutionBackward{
        offsets, input, weight, bench.random(tokens, channels, 0.25), bench.output(tokens, channels),
        frozen ? View{} : bench.random(channels, size, 1, DType::f32)});
  };
}

std::vector<int64_t> any_lengths(int64_t most_documents, int64_t longest) {
  std::vector<int64_t> lengths(any(1, most_documents));
  for (int64_t& length : lengths) length = any(0, longest);
  return lengths;
}

TEST(CausalConvolution, MatchesItsReference) {
  const auto draw = [] {
    return convolution_passes(any_lengths(5, 25), any(1, 20), any(1, kernel::largest_convolution_size),
                              any_flag());
  };
  EXPECT_TRUE(always_matches_reference(draw));
}

TEST(CausalConvolution, MatchesItsReferenceAcrossStripsAndRuns) {
  EXPECT_TRUE(matches_in_every_type(convolution_passes({0, 1, 2, 0, 29, 3, 41, 0}, 277, 4)));
}

TEST(CausalConvolution, BackwardMatchesDifferences) {
  const std::vector<int64_t> lengths{2, 0, 7};
  const auto forward = [&](Workbench& bench, const Views& in) {
    const View output = bench.output(9, 3);
    bench.launch(kernel::CausalConvolution{offsets_of_lengths(bench, lengths), in[0], in[1], output});
    return output;
  };
  const auto backward = [&](Workbench& bench, const Views& in, View incoming) {
    Views gradients{bench.output(9, 3), bench.filled(3, 4, 0)};
    bench.launch(kernel::CausalConvolutionBackward{offsets_of_lengths(bench, lengths), in[0], in[1], incoming,
                                                   gradients[0], gradients[1]});
    return gradients;
  };
  EXPECT_TRUE(matches_differences({{{9, 3}, {3, 4}}, forward, backward}));
}

TEST(DeltaRule, MatchesItsReference) {
  const auto draw = [] {
    const int64_t key_heads = any(1, 2);
    const DeltaBatch batch{any_lengths(2, 45),
                           {key_heads, key_heads == 1 ? any(1, 2) : 2, any(1, 20), any(1, 20)},
                           static_cast<double>(any(-4, 1))};
    return batch.both_passes(any_flag());
  };
  EXPECT_TRUE(always_matches_reference(draw, delta_tolerance));
}

TEST(DeltaRule, MatchesItsReferenceAroundTheEdgesOfChunks) {
  constexpr int64_t chunk = kernel::delta_chunk_size;
  const DeltaBatch batch{{0, chunk - 1, chunk, 0, 0, chunk + 1, 1, 3 * chunk + 5, 2 * chunk, 0}};
  EXPECT_TRUE(matches_in_every_type(batch.both_passes(), delta_tolerance));
}

TEST(DeltaRule, MatchesItsReferenceWithLargeGroupsAndUnevenHeads) {
  for (const DeltaBatch& batch : {DeltaBatch{{35}, {2, 10, 5, 3}}, DeltaBatch{{67}, {1, 1, 70, 37}}})
    EXPECT_TRUE(matches_reference(batch.both_passes(), delta_tolerance)) << batch.heads.key_size;
}

// A chunk's whole decay is then far below the smallest f32.
TEST(DeltaRule, MatchesItsReferenceWhenTheDecayIsStrong) {
  for (const double log_rate : {2.0, 8.0})
    EXPECT_TRUE(matches_reference(DeltaBatch{{70}, {1, 2, 8, 12}, log_rate}.both_passes(), delta_tolerance))
        << log_rate;
}

// Equal keys at full strength without decay are the inverse's hardest case.
TEST(DeltaRule, RecallsTheLatestValueOfARepeatedKey) {
  on_reference_and_backends([](Workbench& bench) {
    const View key = bench.filled(70, 1, 4);
    const View value = bench.random(70, 5);
    const View output = DeltaBatch{{70}, {1, 1, 1, 5}}.forward(
        bench, {key, key, value, bench.filled(70, 1, 30), bench.filled(70, 1, -30), bench.filled(1, 1, 0),
                bench.filled(1, 1, 0)});
    EXPECT_TRUE(near(bench.read(output), bench.read(value)));
  });
}

TEST(DeltaRule, BackwardMatchesDifferences) {
  const DeltaBatch batch{{3, 0, 34}, {1, 2, 4, 2}};
  EXPECT_TRUE(matches_differences(
      {batch.shapes(), [&](Workbench& bench, const Views& in) { return batch.forward(bench, in); },
       [&](Workbench& bench, const Views& in, View incoming) {
         return batch.backward(bench, in, incoming);
       }}));
}

// The five inputs that have a row for each token are cut, and the weights are not.
Views tokens_of_inputs(Views views, Range tokens) {
  for (size_t i = 0; i < 5; ++i) views[i] = views[i].row_range(tokens);
  return views;
}

TEST(DeltaRule, ADocumentHasTheSameBitsWhereverItLies) {
  on_reference_and_backends([](Workbench& bench) {
    const DeltaBatch pack{{13, 40, 5}};
    const DeltaBatch alone{{40}};
    const Range row{13, 53};
    const Views inputs = pack.random_inputs(bench);
    const Views own = tokens_of_inputs(inputs, row);
    EXPECT_EQ(bench.read(pack.forward(bench, inputs).row_range(row)), bench.read(alone.forward(bench, own)));
    const View incoming = bench.random(inputs[2].rows, inputs[2].cols);
    const Views packed = tokens_of_inputs(pack.backward(bench, inputs, incoming), row);
    const Views single = alone.backward(bench, own, incoming.row_range(row));
    for (size_t i = 0; i < 5; ++i) EXPECT_EQ(bench.read(packed[i]), bench.read(single[i])) << i;
  });
}

TEST(DeltaRule, ItsWorkspaceIsLinearInTokensAndHoldsNoStatePerToken) {
  const kernel::DeltaHeads heads{16, 32, 128, 128};
  const int64_t state = heads.value_heads * heads.key_size * heads.value_size;
  for (const DType dtype : float_types) {
    const int64_t size = kernel::delta_workspace_size(heads, 4096, dtype, true);
    EXPECT_LT(size, 4096 * state / 10);
    EXPECT_LE(kernel::delta_workspace_size(heads, 8192, dtype, true), 2 * size);
  }
}

}  // namespace
}  // namespace troupe::test
