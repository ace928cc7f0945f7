// The short causal convolution and its derivative. A thread slides a window of a few channels down a run of
// tokens.
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/delta/documents.cuh"
#include "kernels/cuda/functions.cuh"
#include "kernels/cuda/packs.cuh"

namespace troupe::cuda {
namespace delta {
namespace {

// A shorter convolution gets weights of zero for the other lags.
constexpr int lags = kernel::largest_convolution_size;
constexpr int strip_width = 4;

using Strip = Floats<strip_width>;

// A strip at a token and at those before it.
struct Window {
  __device__ __forceinline__ void push(const Strip& latest) {
    TROUPE_UNROLL
    for (int lag = lags - 1; lag > 0; --lag) at_lag[lag] = at_lag[lag - 1];
    at_lag[0] = latest;
  }

  Strip at_lag[lags];
};

__device__ __forceinline__ Window weights_of(const View& weight, int64_t first_channel) {
  Window weights{};
  TROUPE_UNROLL
  for (int i = 0; i < strip_width; ++i) {
    if (first_channel + i >= weight.rows) break;
    const auto row = load<lags>(weight, first_channel + i, 0, weight.cols);
    TROUPE_UNROLL
    for (int lag = 0; lag < lags; ++lag) {
      TROUPE_UNROLL
      for (int col = 0; col < lags; ++col)
        weights.at_lag[lag][i] = col + lag + 1 == weight.cols ? row[col] : weights.at_lag[lag][i];
    }
  }
  return weights;
}

__device__ __forceinline__ float convolved(const Window& weights, const Window& inputs, int i) {
  float sum = 0;
  TROUPE_UNROLL
  for (int lag = 0; lag < lags; ++lag) sum += weights.at_lag[lag][i] * inputs.at_lag[lag][i];
  return sum;
}

// Zeros come before each document.
__device__ __forceinline__ Window inputs_before(const View& input, int token, Tokens document, int64_t col) {
  Window inputs{};
  TROUPE_KEEP_LOOP
  for (int earlier = std::max(token - (lags - 1), document.begin); earlier < token; ++earlier)
    inputs.push(load<strip_width>(input, earlier, col, input.cols - col));
  return inputs;
}

// Slides `inputs` over the tokens.
template <class Call>
__device__ __forceinline__ void convolve_tokens(const Call& call, Tokens tokens, int64_t col,
                                                const Window& weights, Window& inputs) {
  const int64_t left = call.input.cols - col;
  for (int token = tokens.begin; token < tokens.end; ++token) {
    inputs.push(load<strip_width>(call.input, token, col, left));
    Strip output;
    TROUPE_UNROLL
    for (int i = 0; i < strip_width; ++i) output[i] = Silu::value(convolved(weights, inputs, i));
    store(output, call.output, token, col, left);
  }
}

// Cuts the tokens into `runs` runs, and calls visit(part, document) for each document's part of one.
template <class Visitor>
__device__ __forceinline__ void for_each_part(const View& offsets, int64_t tokens, int64_t run, int64_t runs,
                                              Visitor visit) {
  int begin = static_cast<int>(tokens * run / runs);
  const int end = static_cast<int>(tokens * (run + 1) / runs);
  for (int index = last_document(offsets, [begin](int, int start) { return start <= begin; }); begin < end;
       ++index) {
    const Tokens document = document_at(offsets, index);
    if (document.end <= begin) continue;
    visit(Tokens{begin, std::min(document.end, end)}, document);
    begin = document.end;
  }
}

__global__ void __launch_bounds__(block_size, 1)
    convolve(const TROUPE_IN_PLACE kernel::CausalConvolution call, int64_t runs) {
  for_each_pack<strip_width>(runs, call.input.cols, [&](int64_t run, int64_t col, int64_t /*left*/) {
    const Window weights = weights_of(call.weight, col);
    for_each_part(call.offsets, call.input.rows, run, runs, [&](Tokens part, Tokens document) {
      Window inputs = inputs_before(call.input, part.begin, document, col);
      convolve_tokens(call, part, col, weights, inputs);
    });
  });
}

// A thread's run is a whole document, so it has read its part of a slot before it writes that.
__global__ void __launch_bounds__(block_size, 1)
    convolve_from_slots(const TROUPE_IN_PLACE kernel::ConvolutionSteps call) {
  const kernel::StateSlots& documents = call.documents;
  const int64_t kept = call.weight.cols - 1;
  for_each_pack<strip_width>(
      documents.slots.rows, call.input.cols, [&](int64_t index, int64_t col, int64_t left) {
        const int32_t* slots = documents.slots.row<int32_t>(index);
        Window inputs{};
        TROUPE_KEEP_LOOP
        for (int64_t row = 0; row < kept && slots[0] >= 0; ++row)
          inputs.push(load<strip_width>(call.history, slots[0] * kept + row, col, left));
        convolve_tokens(call, document_at(documents.offsets, static_cast<int>(index)), col,
                        weights_of(call.weight, col), inputs);
        TROUPE_UNROLL
        for (int lag = 0; lag < lags - 1; ++lag)
          if (lag < kept)
            store(inputs.at_lag[lag], call.history, slots[1] * kept + (kept - 1 - lag), col, left);
      });
}

// Leaves each run's sums for the weights in `lags` rows of `partial_sums`, if that is present.
__global__ void __launch_bounds__(block_size)
    differentiate_convolution(const TROUPE_IN_PLACE kernel::CausalConvolutionBackward call, View partial_sums,
                              int64_t runs) {
  for_each_pack<strip_width>(runs, call.input.cols, [&](int64_t run, int64_t col, int64_t left) {
    const Window weights = weights_of(call.weight, col);
    Window weight_sums{};
    for_each_part(call.offsets, call.input.rows, run, runs, [&](Tokens part, Tokens document) {
      Window inputs = inputs_before(call.input, part.begin, document, col);
      Window gradients{};  // Of the sums.
      // An input's gradient is complete lags - 1 tokens later.
      for (int token = part.begin; token < part.end + lags - 1; ++token) {
        Strip gradient{};
        if (token < document.end) {
          inputs.push(load<strip_width>(call.input, token, col, left));
          gradient = load<strip_width>(call.output_gradient, token, col, left);
          TROUPE_UNROLL
          for (int i = 0; i < strip_width; ++i) gradient[i] *= Silu::slope(convolved(weights, inputs, i));
        }
        gradients.push(gradient);
        Strip result{};
        TROUPE_UNROLL
        for (int lag = 0; lag < lags; ++lag) {
          TROUPE_UNROLL
          for (int i = 0; i < strip_width; ++i) {
            result[i] += weights.at_lag[lag][i] * gradients.at_lag[lags - 1 - lag][i];
            if (token < part.end) weight_sums.at_lag[lag][i] += gradient[i] * inputs.at_lag[lag][i];
          }
        }
        if (token - (lags - 1) >= part.begin)
          store(result, call.input_gradient, token - (lags - 1), col, left);
      }
    });
    if (!partial_sums.present()) return;
    TROUPE_UNROLL
    for (int lag = 0; lag < lags; ++lag)
      store(weight_sums.at_lag[lag], at<float>(partial_sums, run * lags + lag, col), left);
  });
}

__global__ void __launch_bounds__(block_size) add_weight_sums(View partial_sums, View gradient) {
  for_each_pack<1>(gradient.cols, gradient.rows, [&](int64_t lag, int64_t channel, int64_t /*left*/) {
    float sum = 0;
    for (int64_t row = lag; row < partial_sums.rows; row += lags)
      sum += *at<float>(partial_sums, row, channel);
    *at<float>(gradient, channel, gradient.cols - 1 - lag) += sum;
  });
}

}  // namespace
}  // namespace delta

void run(const Queue& queue, const kernel::CausalConvolution& call) {
  constexpr int64_t run_tokens = 16;
  const int64_t runs = ceil_div(call.input.rows, run_tokens);
  launch(queue, delta::convolve, pack_grid(runs, call.input.cols, delta::strip_width), call, runs);
}

void run(const Queue& queue, const kernel::ConvolutionSteps& call) {
  launch(queue, delta::convolve_from_slots,
         pack_grid(call.documents.slots.rows, call.input.cols, delta::strip_width), call);
}

void run(const Queue& queue, Scratch& scratch, const kernel::CausalConvolutionBackward& call) {
  constexpr int64_t run_tokens = 32;
  constexpr int64_t most_runs = 128;
  const int64_t runs = std::min(ceil_div(call.input.rows, run_tokens), most_runs);
  const int64_t channels = call.input.cols;
  const int64_t rows = runs * delta::lags;
  const int64_t stride = round_up(channels, delta::strip_width);
  const View partial_sums = call.weight_gradient.present()
                                ? View{scratch.take<float>(rows * stride), DType::f32, rows, channels, stride}
                                : View{};
  launch(queue, delta::differentiate_convolution, pack_grid(runs, channels, delta::strip_width), call,
         partial_sums, runs);
  if (partial_sums.present())
    launch(queue, delta::add_weight_sums, pack_grid(call.weight.cols, channels, 1), partial_sums,
           call.weight_gradient);
}

}  // namespace troupe::cuda
