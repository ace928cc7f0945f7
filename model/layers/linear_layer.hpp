// A linear layer's weights, with its LoRA factors. It is declared once, and may then run on several inputs,
// as on the tiles of an MLP. It has no collective.
#pragma once

#include "model/layers/linear.hpp"
#include "model/layers/lora.hpp"
#include "model/layers/tenant_lora.hpp"

namespace troupe {

inline Features all_features(int64_t total) { return {total, {0, total}}; }

class LinearLayer {
 public:
  // The output's placement says which side is split: the outputs, the inputs if it is partial, or neither.
  LinearLayer(Graph& graph, Features inputs, const std::vector<Projection>& projections, LinearStyle style,
              Placement placement);

  // The input holds the rows `tile` of this rank's tokens, which decides the dropout masks.
  Value operator()(Graph& graph, Value input, Range tile = every_row) const;

 private:
  struct Part {
    LinearMap map;
    std::optional<Weight> bias;
    Range columns;
  };

  bool is_head() const { return placement_ == Placement::replicated; }
  bool splits_tokens() const { return placement_ == Placement::split_tokens; }
  bool splits_outputs() const { return placement_ == Placement::split_columns; }

  void declare_parts(Graph& graph, const std::vector<Projection>& projections);
  void add_part(Graph& graph, std::vector<Piece> weights, std::vector<Piece> biases, Range columns,
                int64_t column_grain);
  void declare_factors(Graph& graph, const std::vector<Projection>& projections);
  void declare_site(Graph& graph, const std::vector<Projection>& projections);
  static void differentiate(Graph& graph, const std::vector<Part>& parts,
                            const std::optional<LoraBranches>& lora, const std::optional<TenantLora>& tenants,
                            Value input, Value output);

  Features inputs_;
  LinearStyle style_;
  Placement placement_;
  std::vector<Part> parts_;
  std::optional<LoraFactors> factors_;
  std::optional<int> tenant_site_;
};

}  // namespace troupe
