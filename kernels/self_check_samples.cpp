#include "kernels/self_check_samples.hpp"

#include <cstring>
#include <numeric>

#include "core/buffer.hpp"
#include "core/error.hpp"
#include "core/random.hpp"
#include "kernels/delta_chunks.hpp"
#include "kernels/packed_sample.hpp"

namespace troupe {
namespace {

using namespace kernel;

constexpr int64_t tokens = 75;
constexpr int64_t width = 72;

class Samples {
 public:
  Samples(View image, View memory, const SampleChoice& choice)
      : image_(image), memory_(memory), dtype_(choice.dtype) {
    add_dense();
    add_token_kernels();
    add_loss();
    add_scores();
    add_objectives();
    add_experts();
    if (choice.has_delta_net) add_delta_net();
    add_updates();
    add_sampling();
    // These are for the general attention, which in half precision takes only the widest heads.
    add_attention(DType::f32, 24, {.window = 9, .noise = noise()});
    add_attention(DType::f32, 72, {.causal = false, .window = 9, .scale = 0.5F, .cap = 2});
    add_attention(dtype_, 520, {});
  }

  const std::vector<KernelSample>& all() const { return samples_; }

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
    add(RmsNorm{hidden(), hidden(), hidden(), weight(), 1e-5F, hidden(), 1});
    add(RmsNormBackward{hidden(), weight(), 1e-5F, hidden(), hidden(), hidden(), floats(1, width), 1});
    add(RowDot{hidden(), hidden(), weight(), floats(tokens, 1)});
    const auto split_norm = [&](View output) {
      return SplitRmsNorm{hidden(), weight(), positive(tokens, 1), width, 0.25F, output};
    };
    add(split_norm(hidden()));
    add(SplitRmsNormBackward{split_norm({}), hidden(), floats(tokens, 1), hidden(), floats(1, width)});
    add(LayerNorm{hidden(), hidden(), hidden(), weight(), weight(), 1e-5F, hidden()});
    add(LayerNormBackward{hidden(), weight(), 1e-5F, hidden(), hidden(), hidden(), floats(1, width),
                          floats(1, width)});
    add(RopeAngles{indices(tokens, 100), floats(1, 12), 1.5F, floats(tokens, 24)});
    add(Rope{hidden(), floats(tokens, 24), 36});
    add(Gate{Function::silu, hidden(), hidden(), hidden()});
    add(GateBackward{Function::silu, hidden(), hidden(), hidden(), hidden(), hidden()});
    add(Scale{hidden(), 1.5F, weight(), hidden()});
    for (const Function function :
         {Function::gelu, Function::gelu_tanh, Function::relu, Function::tanh, Function::sigmoid}) {
      add(Activate{function, hidden(), hidden()});
      add(ActivateBackward{function, hidden(), hidden(), hidden()});
    }
    add(Blend{hidden(), noise(), 5, {}, random(tokens, 2 * width)});
    add(Blend{random(tokens, 2 * width), noise(), 5, hidden(), hidden()});
  }

  void add_loss() {
    const View labels = indices(tokens, width);
    add(CountPredictions{hidden(), labels, doubles(3, width)});
    for (const float cap : {0.0F, 0.75F}) {
      const View logits = hidden();
      const View statistics = floats(tokens, logit_statistics_width);
      // The next call's results show this one's.
      samples_.push_back({LogitStatistics{logits, 0, labels, statistics, {}, cap}});
      add(CrossEntropy{logits, 0, labels, statistics, doubles(1, 1), true, 20, nullptr, {}, cap});
    }
  }

  void add_scores() {
    constexpr int64_t outputs = 5;
    const View offsets = View::matrix(object(std::array<int32_t, 4>{0, 4, 70, tokens + 5}), DType::i32, 4, 1);
    add(PoolRows{hidden(), 2, offsets, floats(3, width)});
    add(PoolRowsBackward{floats(3, width), 2, offsets, hidden()});
    const auto scores = [&] { return random(tokens, outputs); };
    for (const ValueCriterion criterion :
         {ValueCriterion::squared_error, ValueCriterion::sigmoid_cross_entropy}) {
      add(ValueLoss{criterion, scores(), positive(tokens, outputs), doubles(1, 1), scores(), 2});
      add(TallyValues{criterion, scores(), positive(tokens, outputs), doubles(sums_for(criterion), outputs),
                      doubles(1, 2)});
    }
  }

  void add_objectives() {
    const View statistics = floats(tokens, logit_statistics_width);
    const View moments = floats(tokens, 2);
    const View scores = floats(tokens, target_scores_width);
    samples_.push_back({LogitStatistics{hidden(), 0, indices(tokens, width), statistics, {}, 0, moments}});
    add(TargetScores{statistics, moments, width, scores});
    add(SumTargets{random(tokens - 9, 3), 2, documents(), doubles(4, 3)});
    for (const bool pairs : {true, false}) {
      PreferenceRule rule{.beta = 0.5, .label_smoothing = 0.25, .centring = 0.125};
      for (size_t kind = 0; kind < preference_count; ++kind)
        rule.weights.at(kind) = pairs == (kind < static_cast<size_t>(Preference::kto)) ? 1 : 0;
      add(PreferenceLoss{rule, doubles(10, 1), positive(10, document_facts_width), doubles(10, 1),
                         floats(10, 1)});
    }
    add(PolicyLoss{floats(tokens, target_scores_width), floats(tokens, token_facts_width), floats(tokens, 1),
                   0.2F, 0.3F, 0.5F, true, floats(tokens, policy_terms_width), floats(tokens, 1)});
  }

  void add_experts() {
    constexpr int64_t experts = 5;
    constexpr int64_t choices = 2;
    constexpr int64_t slots = tokens * choices;
    constexpr int64_t features = 18;  // Tensor cores do not take such rows, and have a trial of their own.
    const auto by_expert = [&] { return random(tokens, experts); };
    add(Route{{by_expert(), choices}, true, by_expert()});
    const View counts = make(1, experts, DType::f64, [](RandomKey key) { return 1 + key.uniform(); });
    add(RouteBackward{{by_expert(), choices}, true, by_expert(), by_expert(), counts, 8});
    add(TallyRoutes{{by_expert(), choices}, doubles(1, experts), doubles(1, experts)});

    // The later calls take their slots from this one. It leaves some of them unused.
    const View weights =
        make(tokens, experts, dtype_, [](RandomKey key) { return std::max(0.0, 2 * key.uniform() - 1); });
    const View offsets = indices(experts + 1, 1);
    const View owners = indices(slots, 1);
    const View places = indices(slots, 1).reshaped(tokens, choices);
    add(SortRoutes{weights, offsets, owners, places});

    const auto by_slot = [&](int64_t cols) { return random(slots, cols); };
    add(GroupedMatmul{offsets,
                      {hidden(), owners},
                      random(experts * features, width),
                      true,
                      by_slot(features),
                      random(experts, features)});
    add(GroupedMatmul{
        offsets, {by_slot(features)}, random(experts * features, width), false, by_slot(width), {}, true});
    add(GroupedWeightGradient{
        offsets, slots, {by_slot(features)}, {hidden(), owners}, floats(experts * features, width), true});
    add(GroupedColumnSum{offsets, by_slot(features), floats(experts, features)});
    for (const ExpertFunction function :
         {ExpertFunction::silu, ExpertFunction::gelu_tanh, ExpertFunction::clamped}) {
      const ExpertGate forward{function, offsets, owners, weights, by_slot(2 * features), by_slot(features)};
      add(forward);
      add(ExpertGateBackward{{function, offsets, owners, weights, forward.gate_up},
                             by_slot(features),
                             by_slot(2 * features),
                             by_expert()});
    }
    add(SumSlots{by_slot(width), places, hidden()});
    add_packed(offsets, owners);
  }

  // The matmuls after decoding have trials of their own, so these have too few rows for cuBLASLt, and widths
  // that tensor cores do not take.
  void add_packed(const View& offsets, const View& owners) {
    constexpr int64_t features = 11;
    const int64_t experts = offsets.rows - 1;
    const View few_offsets = View::matrix(object(std::array<int32_t, 3>{0, 1, 3}), DType::i32, 3, 1);
    for (const PackedFormat& format :
         {PackedFormat{Codes::nf4, true, width, 8}, PackedFormat{Codes::fp4, false, width, 4},
          PackedFormat{Codes::mxfp4, false, width, 8}, PackedFormat{Codes::int8, false, width, width}}) {
      const View weights = take_packed(format, experts * features);
      add(PackedMatmul{random(3, width), format, weights, true, random(3, weights.rows),
                       random(1, weights.rows)});
      add(GroupedMatmul{.offsets = few_offsets,
                        .input = {random(4, width)},
                        .weights = weights.row_range({0, 2 * features}),
                        .transposed = true,
                        .output = random(4, features),
                        .format = format});
      add(GroupedMatmul{.offsets = offsets,
                        .input = {random(tokens, features), owners},
                        .weights = weights,
                        .output = random(owners.rows, width),
                        .format = format});
    }
  }

  void add_delta_net() {
    constexpr int64_t taps = largest_convolution_size;
    add(CausalConvolution{documents(), hidden(), random(width, taps), hidden()});
    add(CausalConvolutionBackward{documents(), hidden(), random(width, taps), hidden(), hidden(),
                                  floats(width, taps)});

    // Keys this small leave outputs that are well above the tolerance.
    constexpr DeltaHeads heads{.key_heads = 1, .value_heads = 3, .key_size = 8, .value_size = width / 3};
    const auto keys = [&] { return random(tokens, heads.key_size); };
    const auto gates = [&](int64_t rows) { return random(rows, heads.value_heads); };
    const DeltaInputs inputs{heads,         documents(),   keys(),   keys(),  hidden(),
                             gates(tokens), gates(tokens), gates(1), gates(1)};
    const int64_t size = delta_workspace_size(heads, tokens, dtype_, true);
    const View workspace = View::vector(take(size * size_of(DType::f32)).second, DType::f32, size);
    add(DeltaRule{inputs, hidden(), workspace});
    add(DeltaRuleBackward{inputs, hidden(), keys(), keys(), hidden(), gates(tokens), gates(tokens),
                          floats(1, heads.value_heads), floats(1, heads.value_heads), workspace});

    constexpr int64_t slots = 5;
    const StateSlots slotted{
        documents(), View::matrix(object(std::array<int32_t, 8>{-1, 1, 0, 2, 3, 3, 0, 4}), DType::i32, 4, 2)};
    add(ConvolutionSteps{slotted, hidden(), random(width, taps), hidden(),
                         random(slots * (taps - 1), width)});
    DeltaInputs steps = inputs;
    steps.offsets = {};
    add(DeltaSteps{slotted, steps, hidden(),
                   floats(slots * heads.value_heads * heads.key_size, heads.value_size)});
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
    add(AdamW{target(), floats(1, size), positive(1, size), 0.9, 0.99, 1e-3});
    add(RmsProp{target(), positive(1, size), 0.9, 1e-3});
    const Segments whole{object(Segment{.elements = {0, size}, .tensor = 7}), 1};
    add(RoundedAdd{whole, 5, floats(1, size), random(1, size, DType::bf16)}, DType::bf16);
    add(LeanUpdate{target(), whole, 5, {floats(1, size)}, {positive(1, size)}, 0.9, 0.99, 1e-3});
  }

  // Each processor lays its pages out in its own way, so only the attention shows whether they were filled.
  void add_sampling() {
    constexpr int64_t head_size = width / 2;
    const auto pages = [&] {
      const int64_t places = round_up(tokens, cache_page_size);
      return View::matrix(take(places * width * size_of(dtype_)).second, dtype_, places, width);
    };
    const KeyValueCache cache{pages(), pages()};
    std::array<int32_t, tokens> places{};
    std::iota(places.begin(), places.end(), 0);
    add(FillCache{hidden(), hidden(), View::matrix(object(places), DType::i32, tokens, 1), head_size, cache});
    add(CachedAttention{{.head_size = head_size, .group_size = 5, .scale = 1},
                        random(2, 10 * head_size),
                        cache,
                        View::matrix(object(std::array<int32_t, 6>{3, 0, 4, 2, 1, 0}), DType::i32, 2, 3),
                        View::matrix(object(std::array<int32_t, 4>{0, 43, 5, 20}), DType::i32, 2, 2),
                        random(2, 10 * head_size)});
    add(SampleTokens{random(8, 1000), indices(8, 1 << 20), doubles(8, 2), 0.25F, 300, 0.75F});
  }

  void add_attention(DType dtype, int64_t head_size, AttentionPattern pattern) {
    const auto heads = [&](int64_t count) { return random(tokens, count * head_size, dtype); };
    pattern.offsets = documents();
    pattern.head_size = head_size;
    pattern.group_size = 2;
    const auto sinks = [&] { return pattern.cap > 0 ? floats(1, 2) : View{}; };
    const Attention forward{pattern, heads(2), heads(1), heads(1), heads(2), floats(tokens, 2), sinks()};
    add(forward, dtype);
    add(AttentionBackward{forward, heads(2), heads(2), heads(1), heads(1),
                          View::matrix(take(tokens * 2 * sizeof(float)).second, DType::f32, tokens, 2),
                          sinks()},
        dtype);
  }

  // The call is judged by the matrices that were made since the one before.
  void add(const KernelCall& call, std::optional<DType> dtype = {}) {
    samples_.push_back({call, dtype.value_or(dtype_), std::exchange(operands_, {})});
  }

  // The same bytes of the image and of the memory.
  std::pair<void*, void*> take(int64_t bytes) {
    const int64_t start = std::exchange(used_, used_ + round_up(bytes, buffer_alignment));
    TROUPE_ASSERT(used_ <= kernel_sample_bytes);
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
    operands_.push_back(image);
    return View::matrix(in_memory, dtype, rows, cols);
  }

  View take_packed(const PackedFormat& format, int64_t rows) {
    const RandomKey key(used_);
    const auto [in_image, in_memory] = take(rows * format.row_bytes());
    draw_packed_rows(format, View::matrix(in_image, DType::u8, rows, format.row_bytes()), key);
    return View::matrix(in_memory, DType::u8, rows, format.row_bytes());
  }

  View random(int64_t rows, int64_t cols, std::optional<DType> dtype = {}) {
    return make(rows, cols, dtype.value_or(dtype_), [](RandomKey key) { return 2 * key.uniform() - 1; });
  }
  View hidden() { return random(tokens, width); }
  View floats(int64_t rows, int64_t cols) { return random(rows, cols, DType::f32); }
  View positive(int64_t rows, int64_t cols) {
    return make(rows, cols, DType::f32, [](RandomKey key) { return key.uniform(); });
  }
  View doubles(int64_t rows, int64_t cols) { return random(rows, cols, DType::f64); }
  View indices(int64_t count, int64_t limit) {
    return make(count, 1, DType::i32, [=](RandomKey key) { return static_cast<double>(key.below(limit)); });
  }
  View documents() {
    return View::matrix(object(std::array<int32_t, 5>{0, 4, 4, 74, tokens}), DType::i32, 5, 1);
  }
  Noise noise() { return {indices(tokens, 1 << 20), 3, 0.25F}; }

  const View image_;
  const View memory_;
  const DType dtype_;
  int64_t used_ = 0;
  std::vector<View> operands_;
  std::vector<KernelSample> samples_;
};

}  // namespace

std::vector<KernelSample> kernel_samples(View image, View memory, const SampleChoice& choice) {
  return Samples(image, memory, choice).all();
}

}  // namespace troupe
