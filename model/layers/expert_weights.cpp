#include "model/layers/expert_weights.hpp"

#include "core/error.hpp"
#include "model/layers/tenant_experts.hpp"

namespace troupe {
namespace {

Range own_experts(const Graph& graph, int64_t count) {
  if (graph.expert().size > count) {
    throw InputError("expert_parallel_size {} exceeds the model's {} experts; use {} or fewer",
                     graph.expert().size, count, count);
  }
  return graph.expert().share_of(count);
}

struct ExpertPieces {
  std::vector<Piece> gate_up;
  std::vector<Piece> down;
};

ExpertPieces pieces_of(const std::string& name, const Experts& experts, int64_t hidden_size, Range own,
                       Range features) {
  const int64_t width = experts.width;
  const Range hidden{0, hidden_size};
  ExpertPieces pieces;
  for (int64_t expert = own.begin; expert < own.end; ++expert) {
    if (experts.storage == Experts::Storage::separate) {
      const auto tensor = [&](const std::string& projection, int64_t rows, int64_t cols) {
        return TensorInfo{.name = fmt::format("{}.{}.{}.weight", name, expert, projection),
                          .shape = {rows, cols}};
      };
      pieces.gate_up.push_back({tensor(experts.gate, width, hidden_size), {features, hidden}});
      pieces.gate_up.push_back({tensor(experts.up, width, hidden_size), {features, hidden}});
      pieces.down.push_back({tensor(experts.down, hidden_size, width), {hidden, features}});
    } else if (experts.storage == Experts::Storage::stacked) {
      const TensorInfo gate_up{.name = name + ".gate_up_proj",
                               .shape = {experts.count, 2 * width, hidden_size}};
      pieces.gate_up.push_back({gate_up, {features.shifted(2 * expert * width), hidden}});
      pieces.gate_up.push_back({gate_up, {features.shifted((2 * expert + 1) * width), hidden}});
      pieces.down.push_back({{.name = name + ".down_proj", .shape = {experts.count, hidden_size, width}},
                             {hidden.shifted(expert * hidden_size), features}});
    } else {
      pieces.gate_up.push_back(
          {{.name = name + ".gate_up_proj", .shape = {experts.count, hidden_size, 2 * width}},
           {hidden.shifted(expert * hidden_size), features.scaled(2)}});
      pieces.down.push_back({{.name = name + ".down_proj", .shape = {experts.count, width, hidden_size}},
                             {features.shifted(expert * width), hidden}});
    }
  }
  return pieces;
}

}  // namespace

ExpertWeights::ExpertWeights(Graph& graph, const std::string& name, const Experts& experts,
                             int64_t hidden_size)
    : own(own_experts(graph, experts.count)),
      features(split_features(graph, experts.width, "features in an expert")) {
  const auto declare = [&](std::vector<Piece> pieces, Parameter::Role role, int64_t grain = 0) {
    return graph.parameter({.pieces = std::move(pieces),
                            .role = role,
                            .column_grain = grain,
                            .kind = {.group = group_of_experts(graph)}});
  };
  const bool transposed = experts.storage == Experts::Storage::transposed;
  const Parameter::Role role = transposed ? Parameter::Role::transposed_experts : Parameter::Role::experts;
  ExpertPieces pieces = pieces_of(name, experts, hidden_size, own, features.own);
  gate_up = declare(std::move(pieces.gate_up), role, transposed ? 2 * features.grain : 0);
  down = declare(std::move(pieces.down), role, transposed ? 0 : features.grain);

  const Features hidden{hidden_size, {0, hidden_size}};
  const Projection widening =
      transposed ? Projection(name + ".gate_up_proj", 2 * experts.width, {features.own.scaled(2)})
                 : Projection(name + ".gate_up_proj", features, 2);
  const Projection narrowing(name + ".down_proj", hidden);
  gate_up_factors = declare_factors(graph, {experts.count, own}, hidden, widening, Placement::split_columns);
  down_factors = declare_factors(graph, {experts.count, own}, features, narrowing, Placement::partial);
  gate_up_site = declare_stack_site(graph, {experts.count, own}, hidden, widening, Placement::split_columns);
  down_site = declare_stack_site(graph, {experts.count, own}, features, narrowing, Placement::partial);
  if (!transposed) return;

  const auto declare_bias = [&](const std::string& projection, int64_t outputs, Range part) {
    const Piece piece{{.name = name + projection + "_bias", .shape = {experts.count, outputs}}, {own, part}};
    return declare({piece}, Parameter::Role::bias);
  };
  biased = split_features(graph, hidden_size, "hidden features").own;
  gate_up_bias = declare_bias(".gate_up_proj", 2 * experts.width, features.own.scaled(2));
  down_bias = declare_bias(".down_proj", hidden_size, biased);
}

}  // namespace troupe
