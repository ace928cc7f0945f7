#include "kernels/cuda/checks/grouped_check.hpp"

#include <string>

#include "kernels/cuda/checks/elements.cuh"
#include "kernels/random_bits.hpp"

namespace troupe::cuda {
namespace grouped_check {
namespace {

constexpr int64_t most_slots = 161;
constexpr int64_t most_cols = 136;
constexpr int64_t expert_count = 5;

// It divides no width that is a multiple of 8, so the samples reach every column.
constexpr int64_t sample_step = 19;

enum class Operand : uint32_t { left = 1, right, bias, result };

// From -2 to 2.
__device__ int number_at(Operand operand, int64_t row, int64_t col) {
  const kernel::RandomBits bits{kernel::RandomBits::scramble(static_cast<uint32_t>(operand))};
  return static_cast<int>((bits[row * most_cols + col] >> 16) * 5 >> 16) - 2;
}

__global__ void fill_with_numbers(View matrix, Operand operand) {
  for_each_item(matrix.size(), [&](int64_t i) {
    write_element(matrix, i, static_cast<float>(number_at(operand, i / matrix.cols, i % matrix.cols)));
  });
}

__device__ int number_at(Operand operand, const kernel::SlotRows& source, int64_t slot, int64_t col) {
  return number_at(operand, source.rows.present() ? source.rows.as<int32_t>()[slot] : slot, col);
}

__device__ const View& result_of(const kernel::GroupedMatmul& call) { return call.output; }
__device__ const View& result_of(const kernel::GroupedWeightGradient& call) { return call.gradient; }

__device__ float right_result(const kernel::GroupedMatmul& call, int64_t slot, int64_t col) {
  const int64_t depth = call.input.matrix.cols;
  const auto before = static_cast<float>(number_at(Operand::result, slot, col));
  int64_t expert = 0;
  while (expert < expert_count && call.offsets.as<int32_t>()[expert + 1] <= slot) ++expert;
  if (expert == expert_count) return before;
  int sum = 0;
  for (int64_t k = 0; k < depth; ++k) {
    sum += number_at(Operand::left, call.input, slot, k) *
           (call.transposed ? number_at(Operand::right, expert * call.output.cols + col, k)
                            : number_at(Operand::right, expert * depth + k, col));
  }
  return call.scale * static_cast<float>(sum) +
         (call.accumulate ? before : static_cast<float>(number_at(Operand::bias, expert, col)));
}

__device__ float right_result(const kernel::GroupedWeightGradient& call, int64_t row, int64_t col) {
  const int32_t* offsets = call.offsets.as<int32_t>() + row / call.a.matrix.cols;
  int sum = call.accumulate ? number_at(Operand::result, row, col) : 0;
  for (int64_t slot = offsets[0]; slot < offsets[1]; ++slot) {
    sum += number_at(Operand::left, call.a, slot, row % call.a.matrix.cols) *
           number_at(Operand::right, call.b, slot, col);
  }
  return static_cast<float>(sum);
}

template <class Call>
__global__ void compare_with_sums(const TROUPE_IN_PLACE Call call, int64_t samples, Findings* findings) {
  for_each_item(samples, [&](int64_t sample) {
    const View& result = result_of(call);
    const int64_t index = sample * sample_step;
    const float got = read_element(result, index);
    const float right = right_result(call, index / result.cols, index % result.cols);
    if (!(fabsf(got - right) <= (result.dtype == DType::f32 ? 0 : 0x1p-8F) * fabsf(right)))
      note_wrong(findings, index / result.cols, index % result.cols, got, right);
    if (sample == 0) findings->compared = 1;
  });
}

// Makes a trial's operands, and runs calls on them.
class Sample {
 public:
  Sample(const GroupedCheck& check, CheckBench& bench) : bench_(bench) {
    std::vector<int32_t> starts{0};
    for (const int64_t count : {int64_t{0}, check.most_slots, int64_t{1}, int64_t{0}, check.most_slots / 4})
      starts.push_back(starts.back() + static_cast<int32_t>(count));
    offsets = bench.upload(starts);
    slots = starts.back() + 3;
    std::vector<int32_t> reversed(slots);
    for (int64_t slot = 0; slot < slots; ++slot) reversed[slot] = static_cast<int32_t>(slots - 1 - slot);
    rows = bench.upload(reversed);
  }

  View matrix(Operand operand, DType dtype, int64_t height, int64_t width) const {
    const View made = bench_.allocate({.dtype = dtype}, height * width).reshaped(height, width);
    launch(bench_.queue(), fill_with_numbers, item_grid(made.size()), made, operand);
    return made;
  }

  template <class Call>
  Defect try_out(const Call& call, const View& result, bool compare,
                 const std::function<void(const Call&)>& multiply) const {
    if (Defect defect = bench_.attempt([&] { multiply(call); }); defect || !compare) return defect;
    const int64_t samples = ceil_div(result.size(), sample_step);
    launch(bench_.queue(), compare_with_sums<Call>, item_grid(samples), call, samples, bench_.findings());
    return bench_.judge("result");
  }

  View offsets;
  View rows;
  int64_t slots;

 private:
  CheckBench& bench_;
};

GroupedCheck cut_down(GroupedCheck check) {
  check.most_slots = std::min(check.most_slots, most_slots);
  check.left_cols = std::min(check.left_cols, most_cols);
  check.result_cols = std::min(check.result_cols, most_cols);
  return check;
}

}  // namespace
}  // namespace grouped_check

GroupedCheck GroupedCheck::of(const kernel::GroupedMatmul& call) {
  return grouped_check::cut_down({call.transposed ? Form::transposed : Form::plain, call.output.dtype,
                                  call.output.rows, call.input.matrix.cols, call.output.cols});
}

GroupedCheck GroupedCheck::of(const kernel::GroupedWeightGradient& call) {
  return grouped_check::cut_down(
      {Form::weight_gradient, call.a.matrix.dtype, call.slots, call.a.matrix.cols, call.gradient.cols});
}

std::string GroupedCheck::subject() const {
  return "form " + std::to_string(static_cast<int>(form)) + " in " + std::string(name_of(dtype)) + ", " +
         std::to_string(most_slots) + " slots of " + std::to_string(left_cols) + " and " +
         std::to_string(result_cols);
}

// One kernel serves calls that gather, overwrite and accumulate, so it is tried at each.
Defect GroupedCheck::run(CheckBench& bench, bool compare,
                         const std::function<void(const kernel::GroupedMatmul&)>& multiply) const {
  using grouped_check::expert_count, grouped_check::Operand;
  const grouped_check::Sample sample(*this, bench);
  const bool transposed = form == Form::transposed;
  const auto output = [&] { return sample.matrix(Operand::result, dtype, sample.slots, result_cols); };
  kernel::GroupedMatmul call{
      .offsets = sample.offsets,
      .input = {sample.matrix(Operand::left, dtype, sample.slots, left_cols), sample.rows},
      .weights = sample.matrix(Operand::right, dtype, expert_count * (transposed ? result_cols : left_cols),
                               transposed ? left_cols : result_cols),
      .transposed = transposed,
      .output = output(),
      .bias = sample.matrix(Operand::bias, dtype, expert_count, result_cols)};
  if (Defect defect = sample.try_out(call, call.output, compare, multiply); defect || !compare) return defect;
  call = {call.offsets, {call.input.matrix}, call.weights, transposed, output(), {}, true, 0.5F};
  return sample.try_out(call, call.output, compare, multiply);
}

Defect GroupedCheck::run(CheckBench& bench, bool compare,
                         const std::function<void(const kernel::GroupedWeightGradient&)>& multiply) const {
  using grouped_check::expert_count, grouped_check::Operand;
  const grouped_check::Sample sample(*this, bench);
  const View a = sample.matrix(Operand::left, dtype, sample.slots, left_cols);
  const View b = sample.matrix(Operand::right, dtype, sample.slots, result_cols);
  const auto try_out = [&](const View& a_rows, const View& b_rows, bool accumulate) {
    const View gradient = sample.matrix(Operand::result, DType::f32, expert_count * left_cols, result_cols);
    return sample.try_out(
        kernel::GroupedWeightGradient{
            sample.offsets, sample.slots, {a, a_rows}, {b, b_rows}, gradient, accumulate},
        gradient, compare, multiply);
  };
  if (Defect defect = try_out(sample.rows, {}, false); defect || !compare) return defect;
  return try_out({}, sample.rows, true);
}

}  // namespace troupe::cuda
