#include "kernels/cuda/invariant_matmuls.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "core/error.hpp"
#include "kernels/cuda/bodies.hpp"
#include "kernels/cuda/checks/matmul_check.hpp"
#include "kernels/work_size.hpp"

namespace troupe::cuda {
namespace {

constexpr uintptr_t assumed_alignment = 16;

// Algorithms are chosen for so many rows, so the choice does not depend on the room for tokens either.
constexpr int64_t typical_rows = 2048;

// Every LoRA rank has a few dozen forms.
constexpr size_t most_borrowing_forms = 1 << 12;

bool suits_library(const kernel::Matmul& call) {
  const auto is_aligned = [](const View& view, int64_t step) {
    return alignment_of(view, view.cols | view.stride | step) >= assumed_alignment;
  };
  return is_aligned(call.a, call.batch.a_step) && is_aligned(call.b, call.batch.b_step) &&
         is_aligned(call.c, call.batch.c_step);
}

// The call with so many rows of a, at addresses that show only the assumed alignment.
kernel::Matmul pattern_of(kernel::Matmul call, int64_t rows) {
  call = with_rows(call, rows);
  for (View* operand : {&call.a, &call.b, &call.c, &call.bias})
    if (operand->present()) operand->data = std::bit_cast<void*>(assumed_alignment);
  return call;
}

}  // namespace

void InvariantMatmuls::prepare(const Queue& queue, const kernel::Matmul& call) {
  const Queue running{queue.stream, queue.name};
  if (checked_families_.insert(key_of(call).first).second) check_own_kernel(running, call);
  if (!suits_library(call)) return;
  Form& form = form_of(call);
  if (call.a.rows <= form.prepared_rows) return;
  choose(running, form, pattern_of(call, call.a.rows));
  form.prepared_rows = call.a.rows;
}

void InvariantMatmuls::launch(const Queue& queue, const kernel::Matmul& call) {
  Form* form = suits_library(call) ? &form_of(call) : nullptr;
  const bool by_library = form != nullptr && form->algorithm;
  if (by_library && !cublas_.multiply(queue.stream, form->descriptors, call, *form->algorithm)) {
    // Any other kernel would give these rows other bits than they get in another batch.
    throw RunError(
        "cuBLASLt declines a matmul of {}, though it takes other counts of rows. Serve with --use_cpu",
        kernel::size_of_work(call).shape);
  }
  const bool counts = counts_as_slow(call.a.dtype, call.batch.count * call.c.size() * call.depth());
  if (counts && !(by_library && context_.traits.has_tensor_cores_for(call.a.dtype))) ++context_.slow_calls;
  if (by_library) return;
  if (counts && !std::exchange(warned_, true)) {
    context_.options.warn(fmt::format(
        "some matmuls, first one of {}, run without tensor cores and may take 20 times as long, because {}",
        kernel::size_of_work(call).shape,
        form != nullptr
            ? "cuBLASLt has no sound algorithm for every count of rows"
            : "their rows are no multiple of 16 bytes. The model's widths and each adapter's rank "
              "should be multiples of 8"));
  }
  cuda::run(queue, call);
}

InvariantMatmuls::Key InvariantMatmuls::key_of(const kernel::Matmul& call) {
  const auto [a, transpose_a, b, transpose_b, c, bias, accumulate, scale, batch] = with_rows(call, 0);
  return {{static_cast<int64_t>(a.dtype), static_cast<int64_t>(c.dtype), transpose_a, transpose_b,
           bias.present(), batch.count > 1},
          {a.cols, c.cols, a.rows, a.stride, b.stride, c.stride, batch.count, batch.a_step, batch.b_step,
           batch.c_step}};
}

InvariantMatmuls::Form& InvariantMatmuls::form_of(const kernel::Matmul& call) {
  const Key key = key_of(call);
  if (const auto found = forms_.find(key); found != forms_.end()) return found->second;
  if (forms_.size() >= most_borrowing_forms)
    std::erase_if(forms_, [](const auto& entry) { return entry.second.prepared_rows == 0; });
  const bool tf32 = context_.options.choices.tf32 && context_.traits.capability >= 80;
  Form& form = forms_.emplace(key, Form{{call, tf32}}).first->second;
  borrow(form, call);
  return form;
}

bool InvariantMatmuls::takes_any_rows(Form& form, const kernel::Matmul& call,
                                      const Cublas::Algorithm& algorithm) {
  return std::ranges::all_of(std::array<int64_t, 4>{1, 7, typical_rows - 1, typical_rows}, [&](int64_t rows) {
    return cublas_.accepts(form.descriptors, pattern_of(call, rows), algorithm);
  });
}

// With a transposed a, the rows are the depth, and all of one client. It may then be split.
void InvariantMatmuls::choose(const Queue& queue, Form& form, const kernel::Matmul& largest) {
  const kernel::Matmul typical = pattern_of(largest, typical_rows);
  std::vector<Cublas::Algorithm> candidates;
  if (largest.transpose_a) candidates = cublas_.propose(form.descriptors, typical);
  for (const Cublas::Algorithm& whole : cublas_.propose(form.descriptors, typical, Cublas::Depth::whole))
    candidates.push_back(whole);
  form.algorithm.reset();
  for (const Cublas::Algorithm& algorithm : candidates) {
    if (!takes_any_rows(form, largest, algorithm) || !cublas_.accepts(form.descriptors, largest, algorithm))
      continue;
    const auto [family, sizes] = key_of(largest);
    const Trial trial{"cuBLASLt", fmt::format("up to {} rows of {} {}: {:x} {}", largest.a.rows,
                                              fmt::join(family, " "), fmt::join(sizes, " "),
                                              fmt::join(algorithm.data, " "), context_.options.choices.tf32)};
    const Defect defect = try_out(queue, trial, largest, [&](const kernel::Matmul& call) {
      if (!cublas_.multiply(queue.stream, form.descriptors, call, algorithm))
        throw RunError("it declines a call that it had accepted");
    });
    if (!defect) {
      form.algorithm = algorithm;
      return;
    }
    context_.options.warn(fmt::format(
        "a cuBLASLt algorithm for a matmul of {} failed its self-check: {}. A slower kernel runs instead",
        kernel::size_of_work(largest).shape, *defect));
  }
}

// Only prepared forms lend, so the choice does not depend on which calls came before.
void InvariantMatmuls::borrow(Form& form, const kernel::Matmul& call) {
  const auto [family, sizes] = key_of(call);
  int64_t nearest = INT64_MAX;
  for (const auto& [key, other] : forms_) {
    if (other.prepared_rows == 0 || !other.algorithm || key.first != family) continue;
    const int64_t distance = std::abs(key.second[0] - sizes[0]) + std::abs(key.second[1] - sizes[1]);
    if (distance >= nearest || !takes_any_rows(form, call, *other.algorithm)) continue;
    nearest = distance;
    form.algorithm = other.algorithm;
  }
}

// Any later call of the family may need it. The sides are a little over one tile.
void InvariantMatmuls::check_own_kernel(const Queue& queue, const kernel::Matmul& call) {
  constexpr int64_t side = 67;
  const auto square = [](DType dtype) {
    return View::matrix(std::bit_cast<void*>(assumed_alignment), dtype, side, side);
  };
  const kernel::Matmul sample{
      square(call.a.dtype), call.transpose_a,
      square(call.a.dtype), call.transpose_b,
      square(call.c.dtype), call.bias.present() ? square(call.c.dtype).row_range({0, 1}) : View{}};
  const Trial trial{"troupe's own matmul", fmt::format("{}", fmt::join(key_of(sample).first, " "))};
  if (const Defect defect =
          try_out(queue, trial, sample, [&](const kernel::Matmul& own) { cuda::run(queue, own); })) {
    throw InputError(
        "troupe's own matmul failed its self-check on GPU {}: {}. Run `troupe doctor`, or serve with "
        "--use_cpu",
        context_.gpu, *defect);
  }
}

// At the call's count of rows, and at one row.
Defect InvariantMatmuls::try_out(const Queue& queue, const Trial& trial, const kernel::Matmul& call,
                                 const std::function<void(const kernel::Matmul&)>& multiply) const {
  return context_.options.trials->find_defect(trial, [&](bool compare) {
    MatmulCheck check(context_.device, queue.stream, call);
    const Defect defect = check.run(call, compare, multiply);
    return defect ? defect : check.run(with_rows(call, 1), compare, multiply);
  });
}

}  // namespace troupe::cuda
