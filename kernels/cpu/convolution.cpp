// The short causal convolution and its derivative. A task takes a strip of channels through all tokens.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/convolution.cpp"
#include <hwy/foreach_target.h>

#include <array>
#include <cstring>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/delta_documents.hpp"
#include "kernels/cpu/functions-inl.hpp"
#include "kernels/cpu/tasks.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

// A shorter convolution gets weights of zero for the other lags.
constexpr int64_t lags = kernel::largest_convolution_size;
constexpr int64_t strip_width = 256;

using StripRow = std::array<float, strip_width>;

// A strip's weights, and its inputs at one token.
template <class T>
class Strip {
 public:
  // The views have just the strip's channels.
  Strip(const View& input, const View& weight) : input_(input), size_(weight.cols) {
    for (int64_t channel = 0; channel < weight.rows; ++channel) {
      for (int64_t lag = 0; lag < size_; ++lag)
        store(load(weight.row<T>(channel) + size_ - 1 - lag, 1), &weights_[lag][channel], 1);
    }
  }

  // What came before the next documents. Without a history, zeros did.
  void follow(const View& history) { history_ = history; }

  const T* input_at(int64_t token, Range document) const {
    if (token >= document.begin) return input_.row<T>(token);
    return history_.present() ? history_.row<T>(history_.rows + token - document.begin) : nothing_.data();
  }

  void move_to(int64_t token, Range document) {
    for (int64_t lag = 0; lag < lags; ++lag)
      rows_[lag] = lag < size_ ? input_at(token - lag, document) : nothing_.data();
  }

  HWY_INLINE Vector weight(int64_t lag, int64_t i) const { return load(&weights_[lag][i]); }
  HWY_INLINE Vector input(int64_t lag, int64_t i, int64_t left) const { return load(rows_[lag] + i, left); }

  HWY_INLINE Vector sum(int64_t i, int64_t left) const {
    Vector total = zeros();
#pragma GCC unroll 4
    for (int64_t lag = 0; lag < lags; ++lag) total = hn::MulAdd(weight(lag, i), input(lag, i, left), total);
    return total;
  }

 private:
  alignas(64) std::array<StripRow, lags> weights_{};
  std::array<T, strip_width> nothing_{};
  std::array<const T*, lags> rows_{};
  View input_;
  View history_;
  int64_t size_;
};

constexpr int64_t rows_ahead = 4;

void prefetch_row(const View& view, int64_t row) {
  if (Range{0, view.rows}.contains(row)) prefetch_rows(view.row_range({row, row + 1}));
}

template <class T>
void convolve_document(Strip<T>& strip, const View& input, const View& output, Range document) {
  for (int64_t token = document.begin; token < document.end; ++token) {
    prefetch_row(input, token + rows_ahead);
    prefetch_row(output, token + rows_ahead);
    strip.move_to(token, document);
    T* result = output.row<T>(token);
    for (int64_t i = 0, left = input.cols; left > 0; i += lanes, left -= lanes)
      store(Silu::value(strip.sum(i, left)), result + i, left);
  }
}

template <class T>
void convolve_as(const kernel::CausalConvolution& call, const std::vector<Range>& documents, Range channels) {
  const View input = call.input.col_range(channels);
  Strip<T> strip(input, call.weight.row_range(channels));
  for (const Range document : documents)
    convolve_document(strip, input, call.output.col_range(channels), document);
}

template <class T>
void step_strip_as(const kernel::ConvolutionSteps& call, const std::vector<SlottedDocument>& documents,
                   Range channels) {
  const View input = call.input.col_range(channels);
  const int64_t kept = call.weight.cols - 1;
  const auto history_in = [&](int64_t slot) {
    return call.history.row_range(Range{slot, slot + 1}.scaled(kept)).col_range(channels);
  };
  Strip<T> strip(input, call.weight.row_range(channels));
  for (const auto& [tokens, from, to] : documents) {
    strip.follow(from >= 0 && kept > 0 ? history_in(from) : View{});
    convolve_document(strip, input, call.output.col_range(channels), tokens);
    // A row that stays in its slot moves to an earlier place, which has been read by then, or does not move.
    for (int64_t row = 0; row < kept; ++row)
      std::memmove(history_in(to).template row<T>(row), strip.input_at(tokens.end - kept + row, tokens),
                   input.cols * sizeof(T));
  }
}

template <class T>
void differentiate_strip_as(const kernel::CausalConvolutionBackward& call,
                            const std::vector<Range>& documents, Range channels) {
  const View input = call.input.col_range(channels);
  const View incoming = call.output_gradient.col_range(channels);
  const View outgoing = call.input_gradient.col_range(channels);
  Strip<T> strip(input, call.weight.row_range(channels));
  alignas(64) std::array<StripRow, lags> weight_sums{};
  for (const Range document : documents) {
    // The gradients of the sums at this token and the next ones, each in row token % lags.
    alignas(64) std::array<StripRow, lags> later{};
    for (int64_t token = document.end - 1; token >= document.begin; --token) {
      prefetch_row(input, token - lags - rows_ahead);
      prefetch_row(incoming, token - rows_ahead);
      prefetch_row(outgoing, token - rows_ahead);
      strip.move_to(token, document);
      for (int64_t i = 0, left = input.cols; left > 0; i += lanes, left -= lanes) {
        const Vector gradient =
            hn::Mul(load(incoming.row<T>(token) + i, left), Silu::slope(strip.sum(i, left)));
        store(gradient, &later[token % lags][i]);
        Vector total = zeros();
#pragma GCC unroll 4
        for (int64_t lag = 0; lag < lags; ++lag) {
          total = hn::MulAdd(strip.weight(lag, i), load(&later[(token + lag) % lags][i]), total);
          float* sum = &weight_sums[lag][i];
          store(hn::MulAdd(gradient, strip.input(lag, i, left), load(sum)), sum);
        }
        store(total, outgoing.row<T>(token) + i, left);
      }
    }
  }
  if (!call.weight_gradient.present()) return;
  const View sums = call.weight_gradient.row_range(channels);
  for (int64_t channel = 0; channel < sums.rows; ++channel) {
    for (int64_t lag = 0; lag < sums.cols; ++lag)
      sums.row<float>(channel)[sums.cols - 1 - lag] += weight_sums[lag][channel];
  }
}

Range strip_of(int64_t index, int64_t channels) {
  return Range{index, index + 1}.scaled(strip_width).within({0, channels});
}

void convolve(const kernel::CausalConvolution& call, const std::vector<Range>& documents, int64_t strip) {
  with_storage(call.input.dtype,
               [&]<class T>(T) { convolve_as<T>(call, documents, strip_of(strip, call.input.cols)); });
}

void step_strip(const kernel::ConvolutionSteps& call, const std::vector<SlottedDocument>& documents,
                int64_t strip) {
  with_storage(call.input.dtype,
               [&]<class T>(T) { step_strip_as<T>(call, documents, strip_of(strip, call.input.cols)); });
}

void differentiate_strip(const kernel::CausalConvolutionBackward& call, const std::vector<Range>& documents,
                         int64_t strip) {
  with_storage(call.input.dtype, [&]<class T>(T) {
    differentiate_strip_as<T>(call, documents, strip_of(strip, call.input.cols));
  });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(convolve);
HWY_EXPORT(step_strip);
HWY_EXPORT(differentiate_strip);

void run(ThreadPool& pool, const kernel::CausalConvolution& call) {
  const std::vector<Range> documents = documents_of(call.offsets, call.input.rows);
  for_each_task(pool, ceil_div(call.input.cols, HWY_NAMESPACE::strip_width), [&](int64_t strip) {
    HWY_DYNAMIC_DISPATCH(convolve)(call, documents, strip);
  });
}

void run(ThreadPool& pool, const kernel::ConvolutionSteps& call) {
  const int64_t kept = call.weight.cols - 1;
  const std::vector<SlottedDocument> documents =
      documents_of(call.documents, call.input.rows, kept > 0 ? call.history.rows / kept : INT32_MAX);
  for_each_task(pool, ceil_div(call.input.cols, HWY_NAMESPACE::strip_width), [&](int64_t strip) {
    HWY_DYNAMIC_DISPATCH(step_strip)(call, documents, strip);
  });
}

void run(ThreadPool& pool, const kernel::CausalConvolutionBackward& call) {
  const std::vector<Range> documents = documents_of(call.offsets, call.input.rows);
  for_each_task(pool, ceil_div(call.input.cols, HWY_NAMESPACE::strip_width), [&](int64_t strip) {
    HWY_DYNAMIC_DISPATCH(differentiate_strip)(call, documents, strip);
  });
}

}  // namespace troupe::cpu
#endif
