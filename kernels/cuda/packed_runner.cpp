#include "kernels/cuda/packed_runner.hpp"

#include <algorithm>
#include <utility>

#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/cublas.hpp"
#include "kernels/cuda/packed_weights.hpp"

namespace troupe::cuda {
namespace {

// How a [depth, cols] matrix is cut so that a part fits `limit` bytes once decoded. A part has the whole
// depth, so each result is one sum in f32. Parts follow from the weights alone, and so does the scratch that
// they need.
class DecodedParts {
 public:
  DecodedParts(const View& output, int64_t depth, bool transposed, int64_t limit)
      : dtype_(output.dtype), depth_(depth), cols_(output.cols), transposed_(transposed) {
    // Each column leaves room for its bias.
    const int64_t fitting = limit / ((round_up(depth, aligned) + 1) * size_of(dtype_));
    const int64_t grain = fitting >= tile_cols ? tile_cols : aligned;
    const int64_t parts = ceil_div(cols_, std::max(fitting / grain * grain, grain));
    width_ = std::min(round_up(ceil_div(cols_, parts), grain), round_up(cols_, aligned));
  }

  int64_t count() const { return ceil_div(cols_, width_); }
  Range cols(int64_t part) const { return {part * width_, std::min((part + 1) * width_, cols_)}; }
  int64_t bytes() const { return width_ * round_up(depth_, aligned) * size_of(dtype_); }  // Of the widest.
  int64_t bias_bytes() const { return width_ * size_of(dtype_); }

  // As it is stored.
  Box box(int64_t part) const {
    return transposed_ ? Box{cols(part), {0, depth_}} : Box{{0, depth_}, cols(part)};
  }

  // That part of so many matrices, one below the other.
  View view(std::byte* memory, int64_t part, int64_t matrices) const {
    const auto [rows, columns] = box(part);
    return {memory, dtype_, matrices * rows.size(), columns.size(), round_up(columns.size(), aligned)};
  }

 private:
  static constexpr int64_t aligned = 8;      // Elements that make 16 bytes or more.
  static constexpr int64_t tile_cols = 128;  // What a block of a matmul on tensor cores has.

  DType dtype_;
  int64_t depth_;
  int64_t cols_;
  bool transposed_;
  int64_t width_ = 0;
};

// Returns whether that is all there is to do. A larger call prepares the fused kernel for the smaller ones.
template <class Call>
bool try_fused(const Queue& queue, Call call, int64_t depth, int64_t most_rows) {
  if (!call.transposed || depth == 0 || queue.batch_invariant) return false;
  const bool fits = call.output.rows <= most_rows;
  call.output.rows = std::min(call.output.rows, most_rows);
  if (fits || queue.preparing) run_fused(queue, call);
  return fits;
}

}  // namespace

void run_packed(const Queue& queue, StreamContext& context, const kernel::PackedMatmul& call,
                const std::function<void(const kernel::Matmul&)>& multiply) {
  if (try_fused(queue, call, call.input.cols, most_fused_rows)) return;
  const DecodedParts parts(call.output, call.input.cols, call.transposed,
                           context.options.choices.decoded_bytes);
  auto* memory = context.scratch.take<std::byte>(parts.bytes() + parts.bias_bytes());
  for (int64_t part = 0; part < parts.count(); ++part) {
    const View weights = parts.view(memory, part, 1);
    decode(queue,
           {.format = call.format, .weights = call.weights, .box = parts.box(part), .output = weights});
    View bias = call.bias.present() ? call.bias.col_range(parts.cols(part)) : View{};
    // The matmul runner would copy such a bias to the start of the scratch, over the weights.
    if (bias.present() && alignment_of(bias) < 16) {
      const View copy = View::vector(memory + parts.bytes(), bias.dtype, bias.cols);
      run(queue, kernel::Copy{std::exchange(bias, copy), copy});
    }
    multiply({call.input, false, weights, call.transposed, call.output.col_range(parts.cols(part)), bias,
              call.accumulate, call.scale});
  }
}

// With no more slots than experts, an expert seldom has several.
void run_packed(const Queue& queue, StreamContext& context, const kernel::GroupedMatmul& call,
                const std::function<void(const kernel::GroupedMatmul&)>& multiply) {
  const int64_t depth = call.input.matrix.cols;
  if (try_fused(queue, call, depth, std::max<int64_t>(most_fused_rows, call.experts()))) return;
  const int64_t limit = context.options.choices.decoded_bytes;
  const DecodedParts parts(call.output, depth, call.transposed, limit);
  const int64_t at_once = std::clamp<int64_t>(limit / std::max<int64_t>(parts.bytes(), 1), 1, call.experts());
  auto* memory = context.scratch.take<std::byte>(at_once * parts.bytes());
  for (int64_t first = 0; first < call.experts(); first += at_once) {
    const Range experts{first, std::min(first + at_once, call.experts())};
    const View offsets = call.offsets.row_range({experts.begin, experts.end + 1});
    const View packed = call.weights.row_range(experts.scaled(call.weights.rows / call.experts()));
    for (int64_t part = 0; part < parts.count(); ++part) {
      const View weights = parts.view(memory, part, experts.size());
      decode(queue, {call.format, packed, experts.size(), offsets, parts.box(part), weights});
      const View bias =
          call.bias.present() ? call.bias.row_range(experts).col_range(parts.cols(part)) : View{};
      multiply({offsets, call.input, weights, call.transposed, call.output.col_range(parts.cols(part)), bias,
                call.accumulate, call.scale});
    }
  }
}

}  // namespace troupe::cuda
