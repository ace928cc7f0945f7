#include "kernels/cuda/matmul_runner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/error.hpp"
#include "kernels/cuda/bodies.hpp"
#include "kernels/operands.hpp"
#include "kernels/work_size.hpp"

namespace troupe::cuda {
namespace {

using Algorithm = Cublas::Algorithm;

// A job has a few dozen forms. This bounds a caller that varies other sizes too.
constexpr size_t most_forms = 1 << 10;

// Rounds up to three significant bits.
int64_t bucket_of(int64_t rows) {
  return round_up(rows, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows) / 4 | 1)));
}

std::array<int64_t, 20> key_of(const kernel::Matmul& call) {
  const auto [a, transpose_a, b, transpose_b, c, bias, accumulate, scale, batch] = with_rows(call, 0);
  return {a.rows,
          a.cols,
          a.stride,
          alignment_of(a),
          static_cast<int64_t>(a.dtype),
          transpose_a,
          b.rows,
          b.cols,
          b.stride,
          alignment_of(b),
          transpose_b,
          c.cols,
          c.stride,
          alignment_of(c),
          static_cast<int64_t>(c.dtype),
          bias.present() ? alignment_of(bias) : 0,
          batch.count,
          batch.a_step,
          batch.b_step,
          batch.c_step};
}

bool is_among(const std::vector<Algorithm>& algorithms, const Algorithm& algorithm) {
  return std::ranges::any_of(
      algorithms, [&](const Algorithm& other) { return std::ranges::equal(other.data, algorithm.data); });
}

}  // namespace

// Chooses and tries the algorithms of one form, for every count of rows up to the call's.
class MatmulRunner::Preparation {
 public:
  Preparation(MatmulRunner& runner, const Queue& queue, Form& form, const kernel::Matmul& largest)
      : runner_(runner),
        context_(runner.context_),
        queue_{queue.stream, queue.name},
        form_(form),
        largest_(largest),
        check_(context_.device, queue.stream, largest) {}

  // The larger counts come first, so that each algorithm is tried at the largest that it serves.
  void run() {
    std::vector<Range> buckets;
    for (int64_t rows = has_free_rows(largest_) ? form_.prepared_rows + 1 : largest_.a.rows;
         rows <= largest_.a.rows; rows = bucket_of(rows) + 1)
      buckets.push_back({rows, std::min(bucket_of(rows), largest_.a.rows) + 1});
    bool complete = true;
    std::ranges::reverse(buckets);
    for (const Range bucket : buckets) complete &= prepare(bucket);
    form_.prepared_rows = largest_.a.rows;
    form_.by_rows.clear();
    if (!complete) return fall_back();
    if (defect_)
      context_.options.warn(
          fmt::format("a cuBLASLt algorithm for {} failed its self-check: {}. Its next best runs instead, "
                      "which may be somewhat slower",
                      name(), *defect_));
  }

 private:
  // The choice is for the bucket's largest count, so it does not depend on the job's capacity. It is tried on
  // an odd count if it takes one, and otherwise those need an algorithm of their own.
  bool prepare(Range rows) {
    const int64_t most = rows.end - 1;
    const int64_t odd = std::max((most - 1) | 1, rows.begin);
    Choice& choice = form_.by_bucket[bucket_of(most)];
    for (const int64_t proposed_for : {bucket_of(most), most}) {
      if (!choice) choice = find_sound(proposed_for, {odd, most});
    }
    const auto is_served = [&](int64_t count) {
      return std::ranges::any_of(form_.sound,
                                 [&](const Algorithm& sound) { return accepts(sound, count); }) ||
             find_sound(count, {count});
    };
    return is_served(most) && is_served(odd);
  }

  bool accepts(const Algorithm& algorithm, int64_t rows) {
    return runner_.cublas_.accepts(form_.descriptors, with_rows(largest_, rows), algorithm);
  }

  // An algorithm is tried at the first of `counts` that it accepts.
  Choice find_sound(int64_t proposed_for, std::initializer_list<int64_t> counts) {
    for (const Algorithm& algorithm :
         runner_.cublas_.propose(form_.descriptors, with_rows(largest_, proposed_for))) {
      if (is_among(form_.sound, algorithm)) return algorithm;
      const auto* rows =
          std::ranges::find_if(counts, [&](int64_t count) { return accepts(algorithm, count); });
      if (rows == counts.end() || is_among(form_.unsound, algorithm)) continue;
      const Defect defect = try_out(
          "cuBLASLt", fmt::format("{:x} {}", fmt::join(algorithm.data, " "), context_.options.choices.tf32),
          *rows, [&](const kernel::Matmul& call) {
            if (!runner_.cublas_.multiply(queue_.stream, form_.descriptors, call, algorithm))
              throw RunError("it declines a call that it had accepted");
          });
      (defect ? form_.unsound : form_.sound).push_back(algorithm);
      if (!defect) return algorithm;
      if (!defect_) defect_ = defect;
    }
    return std::nullopt;
  }

  Defect try_out(const std::string& engine, const std::string& variant, int64_t rows,
                 const MatmulCheck::Multiply& multiply) {
    const Trial trial{engine,
                      fmt::format("{} rows of {}: {}", rows, fmt::join(key_of(largest_), " "), variant)};
    return context_.options.trials->find_defect(
        trial, [&](bool compare) { return check_.run(with_rows(largest_, rows), compare, multiply); });
  }

  // Without tensor cores, a trial of all the rows could take seconds.
  void fall_back() {
    constexpr int64_t most_rows = 129;
    const Defect own = try_out("troupe's own matmul", "", std::min(largest_.a.rows, most_rows),
                               [&](const kernel::Matmul& call) { cuda::run(queue_, call); });
    const std::string reason =
        defect_ ? fmt::format("cuBLASLt failed its self-check ({})", *defect_) : "cuBLASLt declines it";
    if (own) {
      throw InputError(
          "GPU {} cannot run {}: {}, and troupe's own kernel failed too ({}). Run `troupe doctor`, or train "
          "with --use_cpu",
          context_.gpu, name(), reason, *own);
    }
    runner_.warn_of_own_kernel(form_, largest_, reason);
  }

  std::string name() const { return fmt::format("a matmul of {}", kernel::size_of_work(largest_).shape); }

  MatmulRunner& runner_;
  StreamContext& context_;
  const Queue queue_;  // For running.
  Form& form_;
  const kernel::Matmul largest_;
  MatmulCheck check_;
  Defect defect_;  // The first.
};

MatmulRunner::MatmulRunner(StreamContext& context)
    : context_(context), cublas_(context.device, context.options.choices.matmul_workspace) {}

void MatmulRunner::run(const Queue& queue, const kernel::Matmul& call) {
  if (queue.preparing || call.depth() == 0) cuda::run(queue, call);
  if (call.depth() == 0) return;
  kernel::Matmul usable = call;
  usable.bias = usable_bias(queue, call);
  if (queue.batch_invariant)
    return queue.preparing ? invariant_.prepare(queue, usable) : invariant_.launch(queue, usable);
  Form& form = form_of(usable);
  const bool counts = counts_as_slow(call.a.dtype, call.batch.count * call.c.size() * call.depth());
  const bool aligned = kernel::has_aligned_rows(call);
  if (queue.preparing) {
    if (call.a.rows > form.prepared_rows) Preparation(*this, queue, form, usable).run();
    if (counts && !aligned) {
      context_.options.warn(
          "some matmuls have rows that are no multiple of 16 bytes, and may take three times as long. The "
          "model's widths, its count of classes and lora_r should be multiples of 8");
    }
    return;
  }

  const auto [entry, is_new] = form.by_rows.try_emplace(call.a.rows);
  if (is_new) entry->second = choose(form, usable);
  const bool by_library =
      entry->second && cublas_.multiply(queue.stream, form.descriptors, usable, *entry->second);
  if (counts && !(by_library && aligned && context_.traits.has_tensor_cores_for(call.a.dtype)))
    ++context_.slow_calls;
  if (by_library) return;
  warn_of_own_kernel(form, call, "cuBLASLt declines it");
  cuda::run(queue, call);
}

MatmulRunner::Form& MatmulRunner::form_of(const kernel::Matmul& call) {
  const auto key = key_of(call);
  if (const auto found = forms_.find(key); found != forms_.end()) return found->second;
  if (forms_.size() >= most_forms)
    std::erase_if(forms_, [](const auto& entry) { return entry.second.prepared_rows == 0; });
  const bool tf32 = context_.options.choices.tf32 && context_.traits.capability >= 80;
  return forms_.emplace(key, Form{{call, tf32}}).first->second;
}

// A call that was never prepared takes cuBLASLt's word.
MatmulRunner::Choice MatmulRunner::choose(Form& form, const kernel::Matmul& call) {
  std::vector<Algorithm> candidates = form.sound;
  if (call.a.rows > form.prepared_rows) {
    candidates = cublas_.propose(form.descriptors, call);
  } else if (const Choice& preferred = form.by_bucket[bucket_of(call.a.rows)]) {
    candidates.insert(candidates.begin(), *preferred);
  }
  for (const Algorithm& algorithm : candidates) {
    if (cublas_.accepts(form.descriptors, call, algorithm)) return algorithm;
  }
  return std::nullopt;
}

// The heuristics cannot be told of the bias's alignment, and the kernels they pick may assume 16 bytes.
View MatmulRunner::usable_bias(const Queue& queue, const kernel::Matmul& call) {
  if (!call.bias.present() || (call.bias.dtype == call.c.dtype && alignment_of(call.bias) >= 16))
    return call.bias;
  const View copy = View::vector(context_.scratch.take<float>(call.c.cols), call.c.dtype, call.c.cols);
  cuda::run(queue, kernel::Copy{call.bias, copy});
  return copy;
}

void MatmulRunner::warn_of_own_kernel(Form& form, const kernel::Matmul& call, std::string_view reason) const {
  if (std::exchange(form.warned, true)) return;
  context_.options.warn(
      fmt::format("a matmul of {} runs without tensor cores, and may take {} times as long, because {}",
                  kernel::size_of_work(call).shape, call.a.dtype == DType::f32 ? 3 : 20, reason));
}

}  // namespace troupe::cuda
