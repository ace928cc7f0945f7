// Times the CPU kernels on the shapes of three training steps.
// Usage: kernel_bench [benchmark flags] [threads [float32 | bfloat16 | float16]]
//
// Each run of a kernel alternates with a square dnnl_sgemm on one thread, and the fastest run of each counts,
// so `of_sgemm`, the share of that rate per thread, holds up on a busy machine.
#include <benchmark/benchmark.h>
#include <dnnl.h>
#include <fmt/core.h>

#include <chrono>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <random>

#include "core/cpu/cpu_device.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "kernels/cpu/serial_dnnl.hpp"
#include "kernels/packed_sample.hpp"

namespace troupe {
namespace {

struct Model {
  const char* name;
  int64_t hidden;
  int64_t heads;
  int64_t key_heads;
  int64_t width;
  int64_t vocabulary;
  int64_t documents;
  int64_t length;

  int64_t tokens() const { return documents * length; }
  int64_t head_size() const { return hidden / heads; }
  int64_t merged_width() const { return hidden + 2 * key_heads * head_size(); }
};

class Operands {
 public:
  // `dtype` is for the operands that name no type of their own.
  Operands(Device& device, DType dtype) : device_(device), dtype_(dtype) {}

  DType dtype() const { return dtype_; }

  View zeros(int64_t rows, int64_t cols, std::optional<DType> type = {}) {
    const DType dtype = type.value_or(dtype_);
    return buffers_.emplace_back(device_.allocate(Memory::device, dtype, rows * cols, "a benchmark"))
        .view()
        .reshaped(rows, cols);
  }

  View random(int64_t rows, int64_t cols, std::optional<DType> type = {}) {
    const View view = zeros(rows, cols, type);
    std::vector<float> values(view.size());
    for (float& value : values) value = static_cast<float>(generator_()) * 0x1p-30F - 1;
    convert(values.data(), DType::f32, view.data, view.dtype, view.size());
    return view;
  }

  View packed(const kernel::PackedFormat& format, int64_t rows) {
    const View view = zeros(rows, format.row_bytes(), DType::u8);
    kernel::draw_packed_rows(format, view, RandomKey(generator_()));
    return view;
  }

 private:
  Device& device_;
  DType dtype_;
  std::vector<Buffer> buffers_;
  std::minstd_rand generator_;
};

struct Work {
  KernelCall call;
  int64_t flops = 0;
  int64_t bytes = 0;  // For a kernel that memory bounds.
};

using Recipe = std::function<Work(Operands&)>;

template <class Body>
double seconds(Body body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void measure(benchmark::State& state, int threads, DType dtype, const Recipe& recipe) {
  constexpr int64_t side = 768;
  CpuDevice device({.threads = threads});
  Operands operands(device, dtype);
  const Work work = recipe(operands);
  const float* square = operands.random(side, side, DType::f32).as<float>();
  auto* product = operands.zeros(side, side, DType::f32).as<float>();
  const auto stream = device.make_stream("benchmark");
  cpu::keep_dnnl_serial();
  double best = std::numeric_limits<double>::infinity();
  double best_sgemm = best;
  while (state.KeepRunning()) {
    if (work.flops > 0) {
      best_sgemm =
          std::min(best_sgemm, seconds([&] {
                     dnnl_sgemm('N', 'N', side, side, side, 1, square, side, square, side, 0, product, side);
                   }));
    }
    const double time = seconds([&] {
      CpuKernels().launch(*stream, work.call);
      stream->synchronize();
    });
    state.SetIterationTime(time);
    best = std::min(best, time);
  }
  state.counters["best_ms"] = best * 1e3;
  if (work.bytes > 0) state.counters["GB/s"] = static_cast<double>(work.bytes) / best / 1e9;
  if (work.flops == 0) return;
  const double rate = static_cast<double>(work.flops) / best;
  state.counters["GFLOP/s"] = rate / 1e9;
  state.counters["of_sgemm"] = rate / threads / (2 * side * side * side / best_sgemm);
}

struct Suite {
  int threads = 1;
  DType dtype = DType::f32;

  void add(const Model& model, const std::string& name, const Recipe& recipe) const {
    benchmark::RegisterBenchmark(fmt::format("{}/{}", model.name, name).c_str(), measure, threads, dtype,
                                 recipe)
        ->UseManualTime()
        ->Iterations(12)
        ->Unit(benchmark::kMillisecond);
  }
};

constexpr kernel::PackedFormat nested_nf4(int32_t cols) { return {kernel::Codes::nf4, true, cols, 64}; }

void add_linear(const Suite& suite, const Model& model, const std::string& name, int64_t rows, int64_t in,
                int64_t out) {
  const int64_t flops = 2 * rows * in * out;
  suite.add(model, "matmul/" + name + "/forward", [=](Operands& make) {
    return Work{kernel::Matmul{.a = make.random(rows, in),
                               .b = make.random(out, in),
                               .transpose_b = true,
                               .c = make.zeros(rows, out)},
                flops};
  });
  suite.add(model, "matmul/" + name + "/input_gradient", [=](Operands& make) {
    return Work{
        kernel::Matmul{.a = make.random(rows, out), .b = make.random(out, in), .c = make.zeros(rows, in)},
        flops};
  });
  for (const bool forward : {true, false}) {
    suite.add(
        model, "matmul/" + name + (forward ? "/nf4_forward" : "/nf4_input_gradient"), [=](Operands& make) {
          const kernel::PackedFormat format = nested_nf4(static_cast<int32_t>(in));
          return Work{
              kernel::PackedMatmul{make.random(rows, forward ? in : out), format, make.packed(format, out),
                                   forward, make.zeros(rows, forward ? out : in)},
              flops};
        });
  }
  suite.add(model, "matmul/" + name + "/weight_gradient", [=](Operands& make) {
    return Work{kernel::Matmul{.a = make.random(rows, out),
                               .transpose_a = true,
                               .b = make.random(rows, in),
                               .c = make.zeros(out, in, DType::f32),
                               .accumulate = true},
                flops};
  });
}

void add_matmuls(const Suite& suite, const Model& model) {
  add_linear(suite, model, "qkv", model.tokens(), model.hidden, model.merged_width());
  add_linear(suite, model, "output", model.tokens(), model.hidden, model.hidden);
  add_linear(suite, model, "gate_up", model.tokens(), model.hidden, 2 * model.width);
  add_linear(suite, model, "down", model.tokens(), model.width, model.hidden);
  add_linear(suite, model, "head", std::min<int64_t>(model.tokens(), 1024), model.hidden, model.vocabulary);
}

// Query, key and value, as columns of one matrix.
std::array<View, 3> merged_heads(Operands& make, const Model& model) {
  const View merged = make.random(model.tokens(), model.merged_width());
  const int64_t value_start = (model.hidden + merged.cols) / 2;
  return {merged.col_range({0, model.hidden}), merged.col_range({model.hidden, value_start}),
          merged.col_range({value_start, merged.cols})};
}

kernel::Attention attention(Operands& make, const Model& model) {
  const View offsets = make.zeros(model.documents + 1, 1, DType::i32);
  for (int64_t i = 0; i <= model.documents; ++i)
    *offsets.row<int32_t>(i) = static_cast<int32_t>(i * model.length);
  const std::array<View, 3> heads = merged_heads(make, model);
  return {{offsets, model.head_size(), model.heads / model.key_heads},
          heads[0],
          heads[1],
          heads[2],
          make.random(model.tokens(), model.hidden),
          make.zeros(model.tokens(), model.heads, DType::f32)};
}

// These count model FLOPs: the causal half, and nothing for the scores that backward recomputes.
void add_attention(const Suite& suite, const Model& model) {
  const int64_t flops = 2 * model.tokens() * model.length * model.hidden;
  suite.add(model, "attention/forward", [=](Operands& make) { return Work{attention(make, model), flops}; });
  suite.add(model, "attention/backward", [=](Operands& make) {
    const std::array<View, 3> gradients = merged_heads(make, model);
    return Work{kernel::AttentionBackward{attention(make, model), make.random(model.tokens(), model.hidden),
                                          gradients[0], gradients[1], gradients[2],
                                          make.zeros(model.tokens(), model.heads, DType::f32)},
                2 * flops};
  });
}

void add_activations(const Suite& suite, const Model& model) {
  const int64_t tokens = model.tokens();
  const auto hidden = [=](Operands& make) { return make.random(tokens, model.hidden); };
  const int64_t hidden_bytes = tokens * model.hidden * size_of(suite.dtype);
  const int64_t gate_bytes = tokens * model.width * size_of(suite.dtype);
  suite.add(model, "norm/forward", [=](Operands& make) {
    return Work{kernel::RmsNorm{hidden(make), hidden(make), hidden(make), make.random(1, model.hidden), 1e-5F,
                                hidden(make)},
                0, 4 * hidden_bytes};
  });
  suite.add(model, "norm/backward", [=](Operands& make) {
    return Work{kernel::RmsNormBackward{hidden(make), make.random(1, model.hidden), 1e-5F, hidden(make),
                                        hidden(make), hidden(make), make.zeros(1, model.hidden, DType::f32)},
                0, 4 * hidden_bytes};
  });
  suite.add(model, "rope", [=](Operands& make) {
    return Work{
        kernel::Rope{hidden(make), make.random(tokens, model.head_size(), DType::f32), model.head_size()}, 0,
        2 * hidden_bytes};
  });
  suite.add(model, "scale", [=](Operands& make) {
    return Work{kernel::Scale{hidden(make), 2, make.random(1, model.hidden), hidden(make)}, 0,
                2 * hidden_bytes};
  });
  const Range gate{0, model.width};
  const Range up = gate.shifted(model.width);
  for (const kernel::Function function : {kernel::Function::silu, kernel::Function::gelu_tanh}) {
    const std::string name = function == kernel::Function::silu ? "gate/silu" : "gate/gelu_tanh";
    suite.add(model, name + "/forward", [=](Operands& make) {
      const View both = make.random(tokens, up.end);
      return Work{
          kernel::Gate{function, both.col_range(gate), both.col_range(up), make.zeros(tokens, model.width)},
          0, 3 * gate_bytes};
    });
    suite.add(model, name + "/backward", [=](Operands& make) {
      const View both = make.random(tokens, up.end);
      const View gradients = make.zeros(tokens, up.end);
      return Work{kernel::GateBackward{function, both.col_range(gate), both.col_range(up),
                                       make.random(tokens, model.width), gradients.col_range(gate),
                                       gradients.col_range(up)},
                  0, 5 * gate_bytes};
    });
  }
}

// What GPT-2 and BERT use.
void add_layer_norm_gelu_and_dropout(const Suite& suite, const Model& model) {
  const int64_t tokens = model.tokens();
  const auto hidden = [=](Operands& make) { return make.random(tokens, model.hidden); };
  const auto weight = [=](Operands& make) { return make.random(1, model.hidden); };
  const auto noise = [=](Operands& make) {
    return kernel::Noise{make.zeros(tokens, 1, DType::i32), 0, 0.1F};
  };
  const int64_t bytes = tokens * model.hidden * size_of(suite.dtype);
  suite.add(model, "layer_norm/forward", [=](Operands& make) {
    return Work{kernel::LayerNorm{hidden(make), hidden(make), hidden(make), weight(make), weight(make), 1e-5F,
                                  hidden(make)},
                0, 4 * bytes};
  });
  suite.add(model, "layer_norm/backward", [=](Operands& make) {
    return Work{kernel::LayerNormBackward{hidden(make), weight(make), 1e-5F, hidden(make), hidden(make),
                                          hidden(make), make.zeros(1, model.hidden, DType::f32),
                                          make.zeros(1, model.hidden, DType::f32)},
                0, 4 * bytes};
  });
  suite.add(model, "gelu/forward", [=](Operands& make) {
    return Work{kernel::Activate{kernel::Function::gelu, hidden(make), hidden(make)}, 0, 2 * bytes};
  });
  suite.add(model, "gelu/backward", [=](Operands& make) {
    return Work{kernel::ActivateBackward{kernel::Function::gelu, hidden(make), hidden(make), hidden(make)}, 0,
                3 * bytes};
  });
  suite.add(model, "blend", [=](Operands& make) {
    return Work{kernel::Blend{hidden(make), noise(make), 0, hidden(make), hidden(make)}, 0, 3 * bytes};
  });
  suite.add(model, "attention/forward_with_dropout", [=](Operands& make) {
    kernel::Attention call = attention(make, model);
    call.pattern.noise = noise(make);
    return Work{call, 2 * tokens * model.length * model.hidden};
  });
}

void add_loss_and_update(const Suite& suite, const Model& model) {
  constexpr int64_t targets = 512;
  for (const float cap : {0.0F, 30.0F}) {
    const std::string name = cap == 0 ? "loss" : "capped_loss";
    suite.add(model, name + "/statistics", [=](Operands& make) {
      const View logits = make.random(targets, model.vocabulary);
      return Work{
          kernel::LogitStatistics{
              logits, 0, make.zeros(targets, 1, DType::i32), make.zeros(targets, 3, DType::f32), {}, cap},
          0, logits.bytes()};
    });
    suite.add(model, name + "/gradient", [=](Operands& make) {
      const View logits = make.random(targets, model.vocabulary);
      return Work{kernel::CrossEntropy{logits,
                                       0,
                                       make.zeros(targets, 1, DType::i32),
                                       make.random(targets, 3, DType::f32),
                                       {},
                                       true,
                                       1,
                                       nullptr,
                                       {},
                                       cap},
                  0, 2 * logits.bytes()};
    });
  }
  const int64_t size = model.vocabulary * model.hidden;
  suite.add(model, "update/sum_of_squares", [=](Operands& make) {
    return Work{kernel::SumOfSquares{make.random(1, size, DType::f32), make.zeros(1, 1, DType::f64)}, 0,
                4 * size};
  });
  suite.add(model, "update/adamw", [=](Operands& make) {
    auto* state = make.zeros(1, sizeof(kernel::UpdateState), DType::u8).as<kernel::UpdateState>();
    *state = {1, 0, 1, 1e-3, 0.1, 0.001};
    const View working = make.dtype() == DType::f32 ? View{} : make.zeros(1, size);
    const kernel::UpdateTarget target{
        state, make.random(1, size, DType::f32), make.random(1, size, DType::f32), {0, size}, 0.1, working};
    return Work{kernel::AdamW{target, make.zeros(1, size, DType::f32), make.zeros(1, size, DType::f32), 0.9,
                              0.999, 1e-8},
                0, 32 * size + working.bytes()};
  });
}

void add_all(const Suite& suite) {
  for (const Model& model :
       {Model{"135m", 576, 9, 3, 1536, 49152, 2, 256}, Model{"small", 256, 8, 4, 704, 4096, 8, 256},
        Model{"long", 256, 8, 4, 704, 4096, 1, 4096}}) {
    add_matmuls(suite, model);
    add_attention(suite, model);
    add_activations(suite, model);
    add_layer_norm_gelu_and_dropout(suite, model);
    add_loss_and_update(suite, model);
  }
  suite.add({"generation"}, "matmul", [](Operands& make) {
    const View weights = make.random(49152, 576);
    return Work{kernel::Matmul{.a = make.random(1, weights.cols),
                               .b = weights,
                               .transpose_b = true,
                               .c = make.zeros(1, weights.rows)},
                0, weights.bytes()};
  });
  suite.add({"generation"}, "nf4_matmul", [](Operands& make) {
    constexpr kernel::PackedFormat format = nested_nf4(576);
    const View weights = make.packed(format, 49152);
    return Work{
        kernel::PackedMatmul{make.random(1, format.cols), format, weights, true, make.zeros(1, weights.rows)},
        0, weights.bytes()};
  });
  suite.add({"generation"}, "matmul_32", [](Operands& make) {
    const View weights = make.random(49152, 576);
    const View output = make.zeros(32, weights.rows);
    return Work{kernel::Matmul{make.random(output.rows, weights.cols), false, weights, true, output},
                2 * output.size() * weights.cols};
  });
  suite.add({"generation"}, "attention", [](Operands& make) {
    constexpr int64_t sequences = 32;
    constexpr int32_t length = 2048;
    const kernel::KeyValueCache cache{make.random(sequences * length, 192),
                                      make.random(sequences * length, 192)};
    const View pages = make.zeros(sequences, length / kernel::cache_page_size, DType::i32);
    std::iota(pages.as<int32_t>(), pages.as<int32_t>() + pages.size(), 0);
    std::shuffle(pages.as<int32_t>(), pages.as<int32_t>() + pages.size(), std::minstd_rand());
    const View spans = make.zeros(sequences, 2, DType::i32);
    for (int64_t row = 0; row < sequences; ++row) spans.row<int32_t>(row)[1] = length;
    return Work{kernel::CachedAttention{{.head_size = 64, .group_size = 3},
                                        make.random(sequences, 576),
                                        cache,
                                        pages,
                                        spans,
                                        make.zeros(sequences, 576)},
                0, 2 * cache.keys.bytes()};
  });
  for (const float top_p : {1.0F, 0.9F}) {
    suite.add({"generation"}, top_p < 1 ? "sample_top_p" : "sample", [=](Operands& make) {
      const View logits = make.random(32, 49152);
      return Work{kernel::SampleTokens{logits, make.zeros(logits.rows, 1, DType::i32),
                                       make.zeros(logits.rows, 2, DType::f64), 0.1F, 0, top_p},
                  0, logits.bytes()};
    });
  }
  add_attention(suite, {"short_documents", 256, 8, 4, 0, 0, 256, 16});
  add_attention(suite, {"wide_heads", 1024, 8, 2, 0, 0, 1, 1024});
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const int threads = argc > 1 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 1;
  using troupe::DType;
  const std::optional<DType> dtype = argc > 2 ? troupe::dtype_named(argv[2]) : DType::f32;
  if (argc > 3 || threads < 1 || !dtype ||
      (dtype != DType::f32 && dtype != DType::bf16 && dtype != DType::f16)) {
    fmt::print(stderr, "usage: kernel_bench [benchmark flags] [threads [float32 | bfloat16 | float16]]\n");
    return 2;
  }
  troupe::add_all({threads, *dtype});
  benchmark::RunSpecifiedBenchmarks();
}
