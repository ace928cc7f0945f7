#include "model/layers/experts.hpp"

#include <memory>

#include "model/layers/arithmetic.hpp"
#include "model/layers/expert_map.hpp"
#include "model/layers/expert_split.hpp"
#include "model/layers/tenant_experts.hpp"
#include "model/layers/token_split.hpp"

namespace troupe {
namespace {

// Runs this rank's experts. A slot's weight multiplies the expert's hidden layer rather than its output, so
// that backward needs nothing as wide as the hidden state for each slot.
class Mixture {
 public:
  Mixture(const ExpertWeights& parameters, kernel::ExpertFunction function)
      : parameters_(parameters), function_(function) {}

  // `chosen` has a column for each own expert, and says which tokens visit it. `weights` may be scaled.
  Value forward(Graph& graph, Value input, Value chosen, Value weights) {
    input_ = input;
    weights_ = weights;
    sort(graph, chosen);
    gate_up_lora_ = lora_for(graph, parameters_.gate_up_factors, parameters_.gate_up_site, {input, tokens_});
    const auto [widen, gate] = emit_hidden_layer(graph);
    if (drops_gate_up(graph) && !gate_up_lora_) graph.recompute_with(gate_up_, widen);
    graph.recompute_with(hidden_, gate);

    const Value outputs = per_slot(graph, input.width());
    emit_on_slots(graph, map(graph, parameters_.down).project({hidden_}, outputs));
    down_lora_ = lora_for(graph, parameters_.down_factors, parameters_.down_site, {hidden_});
    if (down_lora_) down_lora_->add_to(graph, outputs);
    output_ = graph.like(input);
    output_.placement = Placement::partial;
    emit_on_slots(graph, sum_slots(outputs, output_));
    if (parameters_.down_bias) {
      graph.emit(
          launch({reads(weights), reads(*parameters_.down_bias), writes(output_.columns(parameters_.biased))},
                 [](const Pass&, View w, View b, View y) {
                   return kernel::Matmul{.a = w, .b = b.reshaped(w.cols, y.cols), .c = y, .accumulate = true};
                 }));
    }
    return output_;
  }

  // The derivative's two halves, called in this order.
  void add_input_gradients(Graph& graph) {
    // A recipe is one task, and an adapted gate_up_ takes two. Checkpointing runs both again in any case.
    if (drops_gate_up(graph) && gate_up_lora_ && !graph.options().checkpointing && !graph.keeps_activations())
      emit_hidden_layer(graph);

    const SlotValue output_gradient{graph.gradient(output_), tokens_};
    const Value hidden_gradient = graph.like(hidden_);
    emit_on_slots(graph, map(graph, parameters_.down).project_back(output_gradient, hidden_gradient));
    if (down_lora_) down_lora_->add_input_gradient(graph, output_gradient, hidden_gradient);

    gate_up_gradient_ = graph.like(gate_up_);
    const Value weight_gradient = graph.like(weights_);
    graph.emit(zero(weight_gradient));
    emit_on_slots(graph,
                  launch({reads(offsets_), reads(tokens_), reads(weights_), reads(gate_up_),
                          reads(hidden_gradient), writes(gate_up_gradient_), writes(weight_gradient)},
                         [function = function_](const Pass&, View starts, View rows, View w, View x, View dy,
                                                View dx, View dw) {
                           return kernel::ExpertGateBackward{{function, starts, rows, w, x}, dy, dx, dw};
                         }));
    if (parameters_.down_bias) {
      graph.emit(launch(
          {reads(biased_gradient(graph)), reads(*parameters_.down_bias), writes(weight_gradient)},
          [](const Pass&, View dy, View b, View dw) {
            return kernel::Matmul{
                .a = dy, .b = b.reshaped(dw.cols, dy.cols), .transpose_b = true, .c = dw, .accumulate = true};
          }));
    }
    graph.contribute(weights_, weight_gradient);

    const Value inputs_gradient = per_slot(graph, input_.width());
    emit_on_slots(graph, map(graph, parameters_.gate_up).project_back({gate_up_gradient_}, inputs_gradient));
    if (gate_up_lora_) gate_up_lora_->add_input_gradient(graph, {gate_up_gradient_}, inputs_gradient);
    emit_on_slots(graph, sum_slots(inputs_gradient, graph.new_contribution(input_)));
  }

  void add_weight_gradients(Graph& graph) const {
    graph.emit(
        map(graph, parameters_.down).add_weight_gradient({graph.gradient(output_), tokens_}, {hidden_}));
    const ExpertMap widening = map(graph, parameters_.gate_up);
    graph.emit(widening.add_weight_gradient({gate_up_gradient_}, {input_, tokens_}));
    if (down_lora_) down_lora_->add_weight_gradients(graph, {hidden_});
    if (gate_up_lora_) gate_up_lora_->add_weight_gradients(graph, {input_, tokens_});
    if (parameters_.gate_up_bias)
      graph.emit(widening.add_bias_gradient(gate_up_gradient_, *parameters_.gate_up_bias));
    if (!parameters_.down_bias) return;
    graph.emit(launch(
        {reads(weights_), reads(biased_gradient(graph)), adds_to(*parameters_.down_bias)},
        [](const Pass&, View w, View dy, View db) {
          return kernel::Matmul{
              .a = w, .transpose_a = true, .b = dy, .c = db.reshaped(w.cols, dy.cols), .accumulate = true};
        }));
  }

 private:
  // A pool's slots are mostly empty, and would take their room in every block.
  static bool drops_gate_up(const Graph& graph) { return graph.expert().size > 1; }

  // Makes new values for gate_up_ and hidden_. Returns the base weights' matmul and the gate.
  std::pair<Task, Task> emit_hidden_layer(Graph& graph) {
    gate_up_ = per_slot(graph, 2 * parameters_.features.own.size());
    hidden_ = per_slot(graph, parameters_.features.own.size());
    const Task widen = on_slots(
        graph,
        map(graph, parameters_.gate_up).project({input_, tokens_}, gate_up_, parameters_.gate_up_bias));
    const Task gate = on_slots(
        graph, launch({reads(offsets_), reads(tokens_), reads(weights_), reads(gate_up_), writes(hidden_)},
                      [function = function_](const Pass&, View starts, View rows, View w, View x, View y) {
                        return kernel::ExpertGate{function, starts, rows, w, x, y};
                      }));
    graph.emit(widen);
    if (gate_up_lora_) gate_up_lora_->add_to(graph, gate_up_);
    graph.emit(gate);
    return {widen, gate};
  }

  void sort(Graph& graph, Value chosen) {
    const int64_t experts = chosen.width();
    const int64_t most = std::min(graph.routers().choices, experts);
    offsets_ = graph.has_tenants() ? tenant_slots_.emplace(graph, chosen).offsets()
                                   : graph.value([experts](const BatchShape&) { return experts + 1; }, 1,
                                                 chosen.placement, DType::i32);
    tokens_ = graph.value(
        [most, rows = graph.rows_of(chosen)](const BatchShape& shape) { return most * rows(shape); }, 1,
        chosen.placement, DType::i32);
    places_ = graph.like(chosen, most, DType::i32);
    emit_on_slots(graph, launch({reads(chosen), writes(offsets_), writes(tokens_), writes(places_)},
                                [](const Pass&, View w, View starts, View rows, View places) {
                                  return kernel::SortRoutes{w, starts, rows, places};
                                }));
  }

  Task on_slots(const Graph& graph, Task task) const {
    return tenant_slots_ ? tenant_slots_->apart(graph, std::move(task)) : task;
  }
  void emit_on_slots(Graph& graph, Task task) const { graph.emit(on_slots(graph, std::move(task))); }

  std::unique_ptr<StackLora> lora_for(Graph& graph, const std::optional<ExpertFactors>& factors,
                                      std::optional<int> site, const SlotValue& input) const {
    if (site) return std::make_unique<TenantStackLora>(graph, *site, tenant_slots_.value(), input);
    return factors ? std::make_unique<ExpertLora>(graph, *factors, offsets_, input) : nullptr;
  }

  Value per_slot(Graph& graph, int64_t width) const {
    return graph.like(tokens_, width, graph.options().dtype);
  }
  ExpertMap map(const Graph& graph, Weight weight) const { return {graph, weight, offsets_}; }
  Value biased_gradient(Graph& graph) const { return graph.gradient(output_).columns(parameters_.biased); }

  Task sum_slots(Value slots, Value sums) const {
    return launch({reads(slots), reads(places_), writes(sums)}, [](const Pass&, View x, View places, View y) {
      return kernel::SumSlots{x, places, y};
    });
  }

  ExpertWeights parameters_;
  kernel::ExpertFunction function_;
  Value input_;
  Value weights_;
  Value offsets_;
  Value tokens_;
  Value places_;
  Value gate_up_;
  Value hidden_;
  Value output_;
  Value gate_up_gradient_;
  std::optional<TenantSlots> tenant_slots_;
  std::unique_ptr<StackLora> gate_up_lora_;
  std::unique_ptr<StackLora> down_lora_;
};

}  // namespace

Value mix_experts(Graph& graph, Value input, Value weights, const std::string& name, const Experts& experts,
                  std::optional<Weight> scales) {
  const int64_t hidden_size = input.width();
  const ExpertWeights parameters(graph, name, experts, hidden_size);
  const auto mixture = std::make_shared<Mixture>(parameters, experts.function);
  const bool pools = graph.expert().size > 1;

  weights = gather_tokens(graph, weights);
  input = gather_tokens(graph, input);
  const Value padded = pools ? pad_tokens(graph, {input, weights}) : input;
  // Derivatives run in reverse, so the weights' gradients are computed while the pool's is on its way.
  graph.on_backward([mixture, &graph] { mixture->add_weight_gradients(graph); });
  if (pools) {
    const Value pooled = pool_tokens(graph, padded);
    input = pooled.columns({0, hidden_size});
    weights = pooled.columns(Range{0, experts.count}.shifted(hidden_size));
  }

  const Value chosen = weights.columns(parameters.own);
  const Value output =
      mixture->forward(graph, input, chosen, scales ? times(graph, chosen, *scales, parameters.own) : chosen);
  graph.on_backward([mixture, &graph] { mixture->add_input_gradients(graph); });
  return scatter_tokens(graph, pools ? unpool_tokens(graph, output) : output);
}

}  // namespace troupe
