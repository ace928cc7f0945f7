#include "model/layers/delta_net.hpp"

#include <array>

#include "core/error.hpp"
#include "kernels/delta_chunks.hpp"
#include "model/layers/arithmetic.hpp"
#include "model/layers/head_split.hpp"
#include "model/layers/linear.hpp"
#include "model/layers/norm.hpp"
#include "model/layers/shared_prompts.hpp"

namespace troupe {
namespace {

// Ranks split the layer by key heads. These are the other things that belong to some of them.
struct DeltaShare {
  Range value_heads() const { return key_heads.scaled(shape.value_heads / shape.key_heads); }
  Range keys() const { return key_heads.scaled(shape.key_size); }
  Range values() const { return value_heads().scaled(shape.value_size); }

  // Among the queries, keys and values of `all`, which lie side by side.
  std::vector<Range> channels_among(const DeltaShare& all) const {
    const int64_t width = all.keys().size();
    return {keys(), keys().shifted(width), values().shifted(2 * width)};
  }
  int64_t channels() const { return 2 * keys().size() + values().size(); }

  kernel::DeltaHeads heads() const {
    return {key_heads.size(), value_heads().size(), shape.key_size, shape.value_size};
  }

  // The query, the key and the value in a value that has just these channels.
  std::array<Value, 3> parts_of(Value mixed) const {
    const int64_t width = keys().size();
    return {mixed.columns({0, width}), mixed.columns({width, 2 * width}),
            mixed.columns({2 * width, channels()})};
  }

  DeltaNet shape;
  Range key_heads;
};

struct DeltaProjections {
  Value mixed;  // Queries, keys and values.
  Value gate;
  Value strength;
  Value step;
};

void check_delta_net(const Graph& graph, const DeltaNet& shape) {
  TROUPE_ASSERT(shape.key_heads > 0 && shape.value_heads % shape.key_heads == 0);
  if (shape.key_size > kernel::largest_delta_key_size) {
    throw InputError("the model's linear_key_head_dim is {}, but troupe's linear attention takes {} or fewer",
                     shape.key_size, kernel::largest_delta_key_size);
  }
  if (shape.convolution_size > kernel::largest_convolution_size) {
    throw InputError(
        "the model's linear_conv_kernel_dim is {}, but troupe's linear attention takes {} or fewer",
        shape.convolution_size, kernel::largest_convolution_size);
  }
  const int64_t tensor = graph.tensor().size;
  if (tensor * graph.sequence().size > shape.key_heads) {
    throw InputError(
        "tensor_parallel_size {} times sequence_parallel_size {} exceeds the model's {} linear attention key "
        "heads; make their product {} or less",
        tensor, graph.sequence().size, shape.key_heads, shape.key_heads);
  }
}

// Whether strengths and steps fill whole 16 bytes in each of the ranks' shares. Only then may they lie beside
// the wide operands, whose rows they would otherwise take out of alignment.
bool gates_keep_alignment(const DeltaShare& share, int64_t ranks) {
  const Partition split{share.key_heads.size(), ranks};
  const auto fills = [&](int64_t rank) {
    return 2 * DeltaShare{share.shape, split[rank]}.value_heads().size() % feature_grain(0) == 0;
  };
  return fills(0) && fills(ranks - 1);
}

DeltaProjections project_for_delta_net(Graph& graph, Value input, const std::string& name,
                                       const DeltaShare& all, const DeltaShare& own) {
  const Projection mixed(name + ".in_proj_qkv", all.channels(), own.channels_among(all));
  const Projection gate(name + ".in_proj_z", {all.values().size(), own.values()});
  const Projection strength(name + ".in_proj_b", {all.shape.value_heads, own.value_heads()});
  const Projection step(name + ".in_proj_a", {all.shape.value_heads, own.value_heads()});
  const int64_t width = mixed.width() + gate.width();
  const int64_t heads = strength.width();
  const bool joined = gates_keep_alignment(all, graph.tensor().size);
  const Value wide = column_linear(
      graph, input, joined ? std::vector{mixed, gate, strength, step} : std::vector{mixed, gate}, {});
  const Value narrow =
      joined ? wide.columns({width, wide.width()}) : column_linear(graph, input, {strength, step}, {});
  return {wide.columns({0, mixed.width()}), wide.columns({mixed.width(), width}), narrow.columns({0, heads}),
          narrow.columns({heads, 2 * heads})};
}

// Trades this sequence rank's tokens of the tensor rank's heads for all tokens of some heads, but for the
// gate.
DeltaProjections scatter_for_delta_net(Graph& graph, const DeltaProjections& projected, const DeltaShare& own,
                                       const std::vector<DeltaShare>& shares) {
  const auto split = [&](Value value, Range (DeltaShare::*columns)() const) {
    SplitValue result{value};
    for (const DeltaShare& share : shares) result.columns.push_back((share.*columns)());
    return result;
  };
  const auto [query, key, value] = own.parts_of(projected.mixed);
  std::vector wide{split(query, &DeltaShare::keys), split(key, &DeltaShare::keys),
                   split(value, &DeltaShare::values)};
  const std::vector narrow{split(projected.strength, &DeltaShare::value_heads),
                           split(projected.step, &DeltaShare::value_heads)};
  const bool joined = gates_keep_alignment(own, std::ssize(shares));
  if (joined) wide.insert(wide.end(), narrow.begin(), narrow.end());
  const std::vector<Value> parts = scatter_heads(graph, wide);
  const std::vector<Value> gates = joined ? std::vector{parts[3], parts[4]} : scatter_heads(graph, narrow);
  const Value mixed{parts[0].id, {parts[0].cols.begin, parts[2].cols.end}, parts[0].placement};
  return {mixed, projected.gate, gates[0], gates[1]};
}

// In sampling. The prompts go first, since a sequence may start from the state that its prompt leaves.
enum class Stepped { prompts, decoded };

kernel::StateSlots documents_of(const Pass& pass, Stepped kind) {
  const int64_t prompts = pass.shape.documents - pass.shape.decoded;
  const Range own = kind == Stepped::prompts ? Range{0, prompts} : Range{prompts, pass.shape.documents};
  return {pass.batch.offsets.row_range({own.begin, own.end + 1}), pass.batch.slots.row_range(own)};
}

void convolve_in_steps(Graph& graph, Value input, Weight weight, Range run, Value output) {
  const Value history =
      graph.spanning_passes(graph.options().sampler.slots * (graph[weight].cols - 1), run.size());
  for (const Stepped kind : {Stepped::prompts, Stepped::decoded}) {
    graph.emit(
        launch({reads(input), reads(weight), writes(output), writes(history)},
               [=](const Pass& pass, View x, View w, View y, View past) {
                 return kernel::ConvolutionSteps{documents_of(pass, kind), x, w.row_range(run), y, past};
               }));
  }
}

// The input's columns are these runs of the weight's rows.
Value convolve_causally(Graph& graph, Value input, Weight weight, const std::vector<Range>& runs) {
  const Value output = graph.like(input);
  Range columns;
  for (const Range run : runs) {
    columns = {columns.end, columns.end + run.size()};
    if (graph.sampling()) {
      convolve_in_steps(graph, input.columns(columns), weight, run, output.columns(columns));
      continue;
    }
    const Task task = launch({reads(input.columns(columns)), reads(weight), writes(output.columns(columns))},
                             [=](const Pass& pass, View x, View w, View y) {
                               return kernel::CausalConvolution{pass.batch.offsets, x, w.row_range(run), y};
                             });
    graph.emit(task);
    if (runs.size() == 1 && graph.training()) graph.recompute_with(output, task);
    graph.on_backward([=, &graph] {
      graph.emit(launch(
          {reads(input.columns(columns)), reads(weight), reads(graph.gradient(output.columns(columns))),
           writes(graph.new_contribution(input.columns(columns))), adds_to(weight)},
          [=](const Pass& pass, View x, View w, View dy, View dx, View dw) {
            return kernel::CausalConvolutionBackward{
                pass.batch.offsets, x, w.row_range(run), dy, dx, dw.present() ? dw.row_range(run) : dw};
          }));
    });
  }
  return output;
}

// On all tokens. The two weights have the tensor rank's heads, among which `share` is counted.
Value apply_delta_rule(Graph& graph, const DeltaProjections& inputs, Weight log_rate, Weight step_bias,
                       const DeltaShare& share) {
  const kernel::DeltaHeads heads = share.heads();
  const std::array parts = share.parts_of(inputs.mixed);
  const Value output = graph.like(parts[2]);
  const auto workspace = [=, &graph](bool backward) {
    const auto floats = [heads, backward, dtype = graph.dtype_of(output)](const BatchShape& shape) {
      return kernel::delta_workspace_size(heads, shape.tokens_in_documents(), dtype, backward);
    };
    return graph.value(floats, 1, Placement::split_columns, DType::f32);
  };
  const auto own = [range = share.value_heads()](View all) {
    return all.present() ? all.col_range(range) : all;
  };
  if (graph.sampling()) {
    const Value states = graph.spanning_passes(
        graph.options().sampler.slots * heads.value_heads * heads.key_size, heads.value_size, DType::f32);
    for (const Stepped kind : {Stepped::prompts, Stepped::decoded}) {
      graph.emit(
          launch({reads(parts[0]), reads(parts[1]), reads(parts[2]), reads(inputs.strength),
                  reads(inputs.step), reads(log_rate), reads(step_bias), writes(output), writes(states)},
                 [=](const Pass& pass, View q, View k, View v, View b, View a, View rate, View bias, View y,
                     View s) {
                   return kernel::DeltaSteps{
                       documents_of(pass, kind), {heads, {}, q, k, v, b, a, own(rate), own(bias)}, y, s};
                 }));
    }
    return output;
  }
  graph.emit(launch(
      {reads(parts[0]), reads(parts[1]), reads(parts[2]), reads(inputs.strength), reads(inputs.step),
       reads(log_rate), reads(step_bias), writes(output), writes(workspace(false))},
      [=](const Pass& pass, View q, View k, View v, View b, View a, View rate, View bias, View y,
          View memory) {
        return kernel::DeltaRule{{heads, pass.batch.offsets, q, k, v, b, a, own(rate), own(bias)}, y, memory};
      }));
  graph.on_backward([=, &graph] {
    const auto gradient = [&](Value of) { return writes(graph.new_contribution(of)); };
    graph.emit(launch(
        {reads(parts[0]), reads(parts[1]), reads(parts[2]), reads(inputs.strength), reads(inputs.step),
         reads(log_rate), reads(step_bias), reads(graph.gradient(output)), gradient(parts[0]),
         gradient(parts[1]), gradient(parts[2]), gradient(inputs.strength), gradient(inputs.step),
         adds_to(log_rate), adds_to(step_bias), writes(workspace(true))},
        [=](const Pass& pass, View q, View k, View v, View b, View a, View rate, View bias, View dy, View dq,
            View dk, View dv, View db, View da, View rate_gradient, View bias_gradient, View memory) {
          const kernel::DeltaInputs forward{heads, pass.batch.offsets, q, k, v, b, a, own(rate), own(bias)};
          return kernel::DeltaRuleBackward{
              forward, dy, dq, dk, dv, db, da, own(rate_gradient), own(bias_gradient), memory};
        }));
  });
  return output;
}

}  // namespace

Value delta_net(Graph& graph, Value input, const std::string& name, const DeltaNet& shape) {
  check_delta_net(graph, shape);
  const DeltaShare all{shape, {0, shape.key_heads}};
  const DeltaShare own{shape, graph.tensor().share_of(shape.key_heads)};
  DeltaProjections projected = project_for_delta_net(graph, input, name, all, own);

  const TensorInfo taps{.name = name + ".conv1d.weight",
                        .shape = {all.channels(), 1, shape.convolution_size}};
  std::vector<Piece> pieces;
  for (const Range run : own.channels_among(all))
    pieces.push_back({taps, {run, {0, shape.convolution_size}}});
  const Weight convolution = graph.parameter({std::move(pieces), Parameter::Role::table});
  const auto per_head = [&](const std::string& tensor, Parameter::Role role) {
    const Piece piece{{.name = tensor, .shape = {shape.value_heads}}, {{0, 1}, own.value_heads()}};
    return graph.parameter({{piece}, role});
  };
  const Weight log_rate = per_head(name + ".A_log", Parameter::Role::vector);
  const Weight step_bias = per_head(name + ".dt_bias", Parameter::Role::bias);

  // Of the sequence ranks, counted from this tensor rank's first head.
  std::vector<DeltaShare> shares;
  std::vector<Range> output_columns;
  for (int64_t rank = 0; rank < graph.sequence().size; ++rank) {
    shares.push_back({shape, Partition{own.key_heads.size(), graph.sequence().size}[rank]});
    output_columns.push_back(shares.back().values());
  }
  const DeltaShare& share = shares[graph.sequence().index];
  const bool trades = shares.size() > 1;
  if (trades) projected = scatter_for_delta_net(graph, projected, own, shares);
  for (Value* part : {&projected.mixed, &projected.strength, &projected.step})
    *part = copy_prompts(graph, *part);
  projected.mixed =
      convolve_causally(graph, projected.mixed, convolution,
                        trades ? share.channels_among(own) : std::vector{Range{0, own.channels()}});
  Value output = drop_prompt_copies(graph, apply_delta_rule(graph, projected, log_rate, step_bias, share));
  if (trades) output = gather_heads(graph, output, output_columns);

  output = head_norm(graph, output, name + ".norm", shape.value_size, {NormKind::rms, shape.epsilon});
  output = gated(graph, kernel::Function::silu, projected.gate, output);
  return row_linear(graph, output, name + ".out_proj", {all.values().size(), own.values(), shape.value_size},
                    input.width(), {});
}

}  // namespace troupe
