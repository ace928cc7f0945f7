#include "kernels/self_check.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "core/error.hpp"
#include "core/random.hpp"

namespace troupe {
namespace {

using namespace kernel;

constexpr int64_t memory_bytes = 4 << 20;
constexpr int64_t tokens = 75;
constexpr int64_t width = 72;

// One call of each kernel. Their operands lie in `memory`, and what they start as is written to `image`.
class Samples {
 public:
  struct Sample {
    KernelCall call;
    DType dtype = DType::f32;
    std::vector<View> operands;  // In the image.
  };

  Samples(View image, View memory, DType dtype) : image_(image), memory_(memory), dtype_(dtype) {
    add_dense();
    add_token_kernels();
    add_loss();
    add_updates();
    // These are for the general attention, which in half precision takes only the widest heads.
    add_attention(DType::f32, 24, {.window = 9, .noise = noise()});
    add_attention(DType::f32, 72, {.causal = false});
    add_attention(dtype, 264, {});
  }

  const std::vector<Sample>& all() const { return samples_; }

 private:
  void add_dense() {
    add(ColumnSum{hidden(), floats(1, width)});
    add(FlagNonFinite{hidden(), doubles(1, 1)});
    add(Add{floats(1, width), floats(1, width)});
    add(Copy{floats(tokens, width), hidden()});
    add(GatherRows{random(9, width), 2, indices(tokens, 13), hidden()});
    add(ScatterRows{hidden(), indices(tokens, 13), 3, floats(9, width), 2});
  }

  void add_token_kernels() {
    const auto weight = [&] { return random(1, width); };
    add(RmsNorm{hidden(), hidden(), hidden(), weight(), 1e-5F, hidden()});
    add(RmsNormBackward{hidden(), weight(), 1e-5F, hidden(), hidden(), hidden(), floats(1, width)});
    add(LayerNorm{hidden(), hidden(), hidden(), weight(), weight(), 1e-5F, hidden()});
    add(LayerNormBackward{hidden(), weight(), 1e-5F, hidden(), hidden(), hidden(), floats(1, width),
                          floats(1, width)});
    add(RopeAngles{indices(tokens, 100), floats(1, 12), 1.5F, floats(tokens, 24)});
    add(Rope{hidden(), floats(tokens, 24)});
    add(SwiGlu{random(tokens, 2 * width), hidden()});
    add(SwiGluBackward{random(tokens, 2 * width), hidden(), random(tokens, 2 * width)});
    for (const Function function : {Function::gelu, Function::gelu_tanh, Function::relu, Function::tanh}) {
      add(Activate{function, hidden(), hidden()});
      add(ActivateBackward{function, hidden(), hidden(), hidden()});
    }
    add(Blend{hidden(), noise(), 5, {}, random(tokens, 2 * width)});
    add(Blend{random(tokens, 2 * width), noise(), 5, hidden(), hidden()});
  }

  void add_loss() {
    const View labels = indices(tokens, width);
    add(CountPredictions{hidden(), labels, doubles(3, width)});
    const View logits = hidden();
    const View statistics = floats(tokens, logit_statistics_width);
    samples_.push_back({LogitStatistics{logits, 0, labels, statistics}});  // The next call's results show it.
    add(CrossEntropy{logits, 0, labels, statistics, doubles(1, 1), true, 20});
  }

  void add_updates() {
    constexpr int64_t size = 1001;
    auto* const state = object(UpdateState{.updates = 2});
    add(SumOfSquares{floats(1, size), doubles(1, 1), doubles(1, 1)});
    add(PrepareUpdate{object(StepTotals{1, 9}), state, 2, 0.5, 0.9, 0.99});
    const auto target = [&] {
      return UpdateTarget{state,
                          floats(1, size),
                          floats(1, size),
                          {100, 700},
                          0.1,
                          dtype_ == DType::f32 ? View{} : random(1, size)};
    };
    add(Sgd{target()});
    const View second_moment = make(1, size, DType::f32, [](RandomKey key) { return key.uniform(); });
    add(AdamW{target(), floats(1, size), second_moment, 0.9, 0.99, 1e-3});
  }

  void add_attention(DType dtype, int64_t head_size, AttentionPattern pattern) {
    const auto heads = [&](int64_t count) { return random(tokens, count * head_size, dtype); };
    pattern.offsets = View::matrix(object(std::array<int32_t, 5>{0, 4, 4, 74, tokens}), DType::i32, 5, 1);
    pattern.head_size = head_size;
    pattern.group_size = 2;
    const Attention forward{pattern, heads(2), heads(1), heads(1), heads(2), floats(tokens, 2)};
    add(forward, dtype);
    add(AttentionBackward{forward, heads(2), heads(2), heads(1), heads(1),
                          View::matrix(take(tokens * 2 * sizeof(float)).second, DType::f32, tokens, 2)},
        dtype);
  }

  // The call is judged by the matrices that were made since the one before.
  void add(const KernelCall& call, std::optional<DType> dtype = {}) {
    samples_.push_back({call, dtype.value_or(dtype_), std::exchange(operands_, {})});
  }

  // The same bytes of the image and of the memory.
  std::pair<void*, void*> take(int64_t bytes) {
    const int64_t start = std::exchange(used_, used_ + round_up(bytes, buffer_alignment));
    TROUPE_ASSERT(used_ <= memory_bytes);
    return {image_.at(start), memory_.at(start)};
  }

  template <class T>
  T* object(const T& value) {
    const auto [in_image, in_memory] = take(sizeof(T));
    std::memcpy(in_image, &value, sizeof(T));
    return static_cast<T*>(in_memory);
  }

  View make(int64_t rows, int64_t cols, DType dtype, const std::function<double(RandomKey)>& draw) {
    const RandomKey key(used_);
    const auto [in_image, in_memory] = take(rows * cols * size_of(dtype));
    const View image = View::matrix(in_image, dtype, rows, cols);
    for (int64_t i = 0; i < image.size(); ++i) {
      const auto value = static_cast<float>(draw(key[i]));
      if (dtype == DType::i32) {
        image.as<int32_t>()[i] = static_cast<int32_t>(value);
      } else if (dtype == DType::f64) {
        image.as<double>()[i] = value;
      } else {
        convert(&value, DType::f32, image.at(i), dtype, 1);
      }
    }
    if (dtype != DType::i32) operands_.push_back(image);
    return View::matrix(in_memory, dtype, rows, cols);
  }

  View random(int64_t rows, int64_t cols, std::optional<DType> dtype = {}) {
    return make(rows, cols, dtype.value_or(dtype_), [](RandomKey key) { return 2 * key.uniform() - 1; });
  }
  View hidden() { return random(tokens, width); }
  View floats(int64_t rows, int64_t cols) { return random(rows, cols, DType::f32); }
  View doubles(int64_t rows, int64_t cols) { return random(rows, cols, DType::f64); }
  View indices(int64_t count, int64_t limit) {
    return make(count, 1, DType::i32, [=](RandomKey key) { return static_cast<double>(key.below(limit)); });
  }
  Noise noise() { return {indices(tokens, 1 << 20), 3, 0.25F}; }

  const View image_;
  const View memory_;
  const DType dtype_;
  int64_t used_ = 0;
  std::vector<View> operands_;
  std::vector<Sample> samples_;
};

// The samples, and their operands after one processor has run them all.
struct Results {
  Results(const Processor& processor, DType dtype)
      : image(processor.device.allocate(Memory::host, DType::u8, memory_bytes, "the self-check")),
        memory(processor.device.allocate(Memory::device, DType::u8, memory_bytes, "the self-check")),
        samples(image.view(), memory.view(), dtype) {
    const std::unique_ptr<Stream> stream = processor.device.make_stream("self-check");
    stream->copy(image.view(), memory.view());
    for (const Samples::Sample& sample : samples.all()) processor.kernels.launch(*stream, sample.call);
    stream->copy(memory.view(), image.view());
    stream->synchronize();
  }

  const Buffer image;
  const Buffer memory;
  const Samples samples;
};

double element_of(const View& view, int64_t index) {
  if (view.dtype == DType::f64) return view.as<double>()[index];
  float value = 0;
  convert(view.at(index), view.dtype, &value, DType::f32, 1);
  return value;
}

// Two sound kernels differ by a few roundings of the call's type. A broken one is off by far more.
Defect compare(const Samples::Sample& got, const Samples::Sample& expected) {
  const double tolerance = got.dtype == DType::f32 ? 1e-3 : 0x1p-5;
  for (size_t operand = 0; operand < got.operands.size(); ++operand) {
    for (int64_t i = 0; i < got.operands[operand].size(); ++i) {
      const double value = element_of(got.operands[operand], i);
      const double right = element_of(expected.operands[operand], i);
      if (std::abs(value - right) <= tolerance * (1 + std::abs(right))) continue;
      return fmt::format("its {} gave {:.4g} where the CPU's gives {:.4g}", name_of(got.call), value, right);
    }
  }
  return std::nullopt;
}

}  // namespace

Defect compare_with_host(const Processor& device, const Processor& host, DType dtype) {
  const Results got(device, dtype);
  const Results expected(host, dtype);
  for (size_t index = 0; index < got.samples.all().size(); ++index) {
    if (Defect defect = compare(got.samples.all()[index], expected.samples.all()[index])) return defect;
  }
  return std::nullopt;
}

}  // namespace troupe
