// The experts' gated activation with its derivative, and the sum of each token's slots.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/expert_gate.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/bodies.hpp"
#include "kernels/cpu/functions-inl.hpp"
#include "kernels/cpu/routing_slots.hpp"
#include "kernels/cpu/tasks.hpp"
#include "kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::cpu::HWY_NAMESPACE {
namespace {

struct GateAndUp {
  Vector gate;
  Vector up;
};

// A form of gate says where the pairs from `i` on lie in a row of 2 · width, and what it makes of them.
template <class Function>
struct SideBySide {
  template <class T>
  static HWY_INLINE GateAndUp read(const T* row, int64_t width, int64_t i) {
    return {load(row + i, width - i), load(row + width + i, width - i)};
  }

  template <class T>
  static HWY_INLINE void write(const GateAndUp& pair, T* row, int64_t width, int64_t i) {
    store(pair.gate, row + i, width - i);
    store(pair.up, row + width + i, width - i);
  }

  static HWY_INLINE Vector value(const GateAndUp& x) { return hn::Mul(Function::value(x.gate), x.up); }
  static HWY_INLINE GateAndUp slopes(const GateAndUp& x) {
    return {hn::Mul(Function::slope(x.gate), x.up), Function::value(x.gate)};
  }
};

struct Clamped {
  static constexpr float limit = 7;
  static constexpr float steepness = 1.702F;

  template <class T>
  static HWY_INLINE GateAndUp read(const T* row, int64_t width, int64_t i) {
    const int64_t left = 2 * (width - i);
    float mixed[2 * lanes];
    store(load(row + 2 * i, left), mixed);
    store(left > lanes ? load(row + 2 * i + lanes, left - lanes) : zeros(), mixed + lanes);
    GateAndUp pair;
    hn::LoadInterleaved2(Floats(), mixed, pair.gate, pair.up);
    return pair;
  }

  template <class T>
  static HWY_INLINE void write(const GateAndUp& pair, T* row, int64_t width, int64_t i) {
    const int64_t left = 2 * (width - i);
    float mixed[2 * lanes];
    hn::StoreInterleaved2(pair.gate, pair.up, Floats(), mixed);
    store(load(mixed), row + 2 * i, left);
    if (left > lanes) store(load(mixed + lanes), row + 2 * i + lanes, left - lanes);
  }

  // Unlike Min and Max, these keep a NaN on every instruction set.
  static HWY_INLINE Vector capped(Vector x) {
    return hn::IfThenElse(hn::Gt(x, splat(limit)), splat(limit), x);
  }
  static HWY_INLINE Vector linear(Vector up) { return hn::Sub(splat(1), capped(hn::Neg(capped(up)))); }
  static HWY_INLINE Vector steep(Vector gate) { return hn::Mul(capped(gate), splat(steepness)); }
  static HWY_INLINE Vector opened(Vector gate) { return hn::Mul(capped(gate), Sigmoid::value(steep(gate))); }

  static HWY_INLINE Vector value(const GateAndUp& x) { return hn::Mul(opened(x.gate), linear(x.up)); }

  // As in PyTorch, a value at the limit still has its slope.
  static HWY_INLINE GateAndUp slopes(const GateAndUp& x) {
    return {
        hn::IfThenZeroElse(hn::Gt(x.gate, splat(limit)), hn::Mul(Silu::slope(steep(x.gate)), linear(x.up))),
        hn::IfThenZeroElse(hn::Gt(hn::Abs(x.up), splat(limit)), opened(x.gate))};
  }
};

// Calls `visit` with a storage type and a form.
template <class Visitor>
void with_form(const kernel::ExpertGate& call, Visitor visit) {
  with_storage(call.gate_up.dtype, [&](auto type) {
    switch (call.function) {
      case kernel::ExpertFunction::silu: return visit(type, SideBySide<Silu>{});
      case kernel::ExpertFunction::gelu_tanh: return visit(type, SideBySide<GeluTanh>{});
      case kernel::ExpertFunction::clamped: return visit(type, Clamped{});
    }
  });
}

template <class T, class Form>
void gate_slots_as(const kernel::ExpertGate& call, int64_t expert, Range slots) {
  const int64_t width = call.output.cols;
  for (int64_t slot = slots.begin; slot < slots.end; ++slot) {
    const int64_t token = *call.tokens.row<int32_t>(slot);
    const Vector weight = splat(hn::GetLane(load(call.weights.row<T>(token) + expert, 1)));
    const T* input = call.gate_up.row<T>(slot);
    T* output = call.output.row<T>(slot);
    for (int64_t i = 0; i < width; i += lanes)
      store(hn::Mul(Form::value(Form::read(input, width, i)), weight), output + i, width - i);
  }
}

template <class T, class Form>
void differentiate_slots_as(const kernel::ExpertGateBackward& call, int64_t expert, Range slots) {
  const int64_t width = call.output_gradient.cols;
  for (int64_t slot = slots.begin; slot < slots.end; ++slot) {
    const int64_t token = *call.forward.tokens.row<int32_t>(slot);
    const Vector weight = splat(hn::GetLane(load(call.forward.weights.row<T>(token) + expert, 1)));
    const T* input = call.forward.gate_up.row<T>(slot);
    const T* incoming = call.output_gradient.row<T>(slot);
    T* outgoing = call.gate_up_gradient.row<T>(slot);
    Vector dot = zeros();
    for (int64_t i = 0; i < width; i += lanes) {
      const GateAndUp x = Form::read(input, width, i);
      const GateAndUp slopes = Form::slopes(x);
      const Vector gradient = load(incoming + i, width - i);
      const Vector weighted = hn::Mul(gradient, weight);
      dot = hn::MulAdd(gradient, Form::value(x), dot);
      Form::write({hn::Mul(weighted, slopes.gate), hn::Mul(weighted, slopes.up)}, outgoing, width, i);
    }
    store(splat(sum_of(dot)), call.weight_gradient.row<T>(token) + expert, 1);
  }
}

template <class T>
void sum_slots_as(const kernel::SumSlots& call, Range tokens) {
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    const int32_t* places = call.places.row<int32_t>(token);
    const int32_t* end = std::find(places, places + call.places.cols, -1);
    T* output = call.output.row<T>(token);
    for (int64_t i = 0, left = call.output.cols; left > 0; i += lanes, left -= lanes) {
      Vector sum = zeros();
      for (const int32_t* place = places; place != end; ++place)
        sum = hn::Add(sum, load(call.input.row<T>(*place) + i, left));
      store(sum, output + i, left);
    }
  }
}

void gate_slots(const kernel::ExpertGate& call, int64_t expert, Range slots) {
  with_form(call, [&]<class T, class Form>(T, Form) { gate_slots_as<T, Form>(call, expert, slots); });
}

void differentiate_slots(const kernel::ExpertGateBackward& call, int64_t expert, Range slots) {
  with_form(call.forward,
            [&]<class T, class Form>(T, Form) { differentiate_slots_as<T, Form>(call, expert, slots); });
}

void sum_slots(const kernel::SumSlots& call, Range tokens) {
  with_storage(call.output.dtype, [&]<class T>(T) { sum_slots_as<T>(call, tokens); });
}

}  // namespace
}  // namespace troupe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::cpu {

HWY_EXPORT(gate_slots);
HWY_EXPORT(differentiate_slots);
HWY_EXPORT(sum_slots);

namespace {

// Cuts the used slots into even blocks, and calls `body` with each expert that has a part of one.
void for_each_run_of_slots(ThreadPool& pool, const kernel::ExpertGate& call,
                           const std::function<void(int64_t, Range)>& body) {
  for_each_row_block(pool, used_slots(call.offsets), call.gate_up.cols, [&](Range block) {
    for (int64_t expert = 0; expert < call.weights.cols; ++expert)
      if (const Range slots = slots_of(call.offsets, expert).within(block); !slots.empty())
        body(expert, slots);
  });
}

}  // namespace

void run(ThreadPool& pool, const kernel::ExpertGate& call) {
  for_each_run_of_slots(pool, call, [&](int64_t expert, Range slots) {
    HWY_DYNAMIC_DISPATCH(gate_slots)(call, expert, slots);
  });
}

void run(ThreadPool& pool, const kernel::ExpertGateBackward& call) {
  for_each_run_of_slots(pool, call.forward, [&](int64_t expert, Range slots) {
    HWY_DYNAMIC_DISPATCH(differentiate_slots)(call, expert, slots);
  });
}

void run(ThreadPool& pool, const kernel::SumSlots& call) {
  for_each_row_block(pool, call.output.rows, call.output.cols * (call.places.cols + 1), [&](Range tokens) {
    HWY_DYNAMIC_DISPATCH(sum_slots)(call, tokens);
  });
}

}  // namespace troupe::cpu
#endif
