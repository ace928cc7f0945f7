#include "kernels/cpu/direct_matmul.hpp"

#include <dnnl.hpp>
#include <map>
#include <vector>

#include "core/error.hpp"
#include "kernels/cpu/serial_dnnl.hpp"

namespace troupe::cpu {
namespace {

using Layout = dnnl::memory::desc;

dnnl::memory::data_type type_of(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

Layout layout_of(DType dtype, bool transposed, int64_t rows, int64_t cols, int64_t stride) {
  return transposed ? Layout({cols, rows}, type_of(dtype), {1, stride})
                    : Layout({rows, cols}, type_of(dtype), {stride, 1});
}

// A thread's primitives. Their sizes are left open, or each new count of tokens would compile a kernel.
class Primitives {
 public:
  static Primitives& of_this_thread() {
    thread_local Primitives own;
    return own;
  }

  // Throws dnnl::error if there is only oneDNN's slow reference.
  void multiply(const kernel::Matmul& call) {
    keep_dnnl_serial();
    const Form form{call.a.dtype, call.transpose_a, call.transpose_b, call.accumulate};
    if (!by_form_.contains(form)) by_form_.emplace(form, make(call));
    by_form_.at(form).execute(stream_, {{DNNL_ARG_SRC, memory_of(call.a, call.transpose_a)},
                                        {DNNL_ARG_WEIGHTS, memory_of(call.b, call.transpose_b)},
                                        {DNNL_ARG_DST, memory_of(call.c, false)}});
    stream_.wait();
  }

 private:
  using Form = std::tuple<DType, bool, bool, bool>;

  dnnl::matmul make(const kernel::Matmul& call) const {
    const auto open = [](DType dtype, bool transposed) {
      return layout_of(dtype, transposed, DNNL_RUNTIME_DIM_VAL, DNNL_RUNTIME_DIM_VAL, DNNL_RUNTIME_DIM_VAL);
    };
    const Layout a = open(call.a.dtype, call.transpose_a);
    const Layout b = open(call.b.dtype, call.transpose_b);
    const Layout c = open(DType::f32, false);
    dnnl::post_ops after;
    if (call.accumulate) after.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(after);
#if DNNL_VERSION_MAJOR < 3
    const dnnl::matmul::primitive_desc description({a, b, c}, attributes, engine_);
#else
    const dnnl::matmul::primitive_desc description(engine_, a, b, c, attributes);
#endif
    if (std::string_view(description.impl_info_str()).starts_with("ref"))
      throw dnnl::error(dnnl_unimplemented, "there is no fast kernel");
    return {description};
  }

  dnnl::memory memory_of(const View& view, bool transposed) const {
    return {layout_of(view.dtype, transposed, view.rows, view.cols, view.stride), engine_, view.data};
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Form, dnnl::matmul> by_form_;
};

// Small whole numbers, so that every order of summing is exact.
bool is_exact(kernel::Matmul call, DType dtype) {
  constexpr int64_t side = 37;
  std::vector<float> values(side * side);
  for (int64_t i = 0; i < side * side; ++i) values[i] = static_cast<float>(i * i % 7 - 3);
  std::vector<float> operand(values.size());
  convert(values.data(), DType::f32, operand.data(), dtype, side * side);
  std::vector<float> sums(values.size(), 1);
  call.a = call.b = View::matrix(operand.data(), dtype, side, side);
  call.c = View::matrix(sums.data(), DType::f32, side, side);
  Primitives::of_this_thread().multiply(call);

  const auto at = [&](bool transposed, int64_t row, int64_t col) {
    return values[transposed ? col * side + row : row * side + col];
  };
  for (int64_t i = 0; i < side * side; ++i) {
    for (int64_t k = 0; k < side; ++k)
      sums[i] -= at(call.transpose_a, i / side, k) * at(call.transpose_b, k, i % side);
    if (sums[i] != (call.accumulate ? 1.0F : 0.0F)) return false;
  }
  return true;
}

}  // namespace

bool passes_trial(DType dtype) try {
  for (int form = 0; form < 8; ++form) {
    if (!is_exact(
            {.transpose_a = (form & 1) != 0, .transpose_b = (form & 2) != 0, .accumulate = (form & 4) != 0},
            dtype))
      return false;
  }
  return true;
} catch (const dnnl::error&) {
  return false;
}

bool multiplies_bf16() {
  // On earlier AVX-512, oneDNN only emulates the instructions. An instruction set's mask includes those
  // before it.
  constexpr unsigned needed = dnnl_cpu_isa_avx512_core_bf16;
  static const bool does = (dnnl_get_effective_cpu_isa() & needed) == needed && passes_trial(DType::bf16);
  return does;
}

void multiply_directly(const kernel::Matmul& call) try {
  Primitives::of_this_thread().multiply(call);
} catch (const dnnl::error& error) {
  throw RunError("a {} x {} matmul failed: {}", call.c.rows, call.c.cols, error.what());
}

}  // namespace troupe::cpu
