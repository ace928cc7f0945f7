// The step service's adapters, as a plan sees them. It records where one could apply. Which do, with which
// ranks and in which memory, is known only when a pass runs.
#pragma once

#include "core/tenancy.hpp"
#include "model/plan/parameters.hpp"

namespace troupe {

// The linear layers that share one input, as far as this rank computes them.
struct TenantSite {
  struct Branch {
    std::string module;
    int64_t outputs = 0;
    std::vector<Range> runs;  // Of those outputs.
  };

  bool LoraShape::*part = nullptr;
  int64_t inputs = 0;
  Range own_inputs;
  bool splits_inputs = false;  // Over the tensor group. Otherwise the outputs are split.
  std::vector<Branch> branches;
};

// Where the factors of an adapter of some shape lie in its one unit. As in LoraFactors, a site's A matrices
// are stacked, and the factor on its unsplit side is replicated.
class AdapterLayout {
 public:
  AdapterLayout(std::span<const TenantSite> sites, LoraShape shape);

  const LoraShape& shape() const { return shape_; }
  const Parameters& parameters() const { return parameters_; }
  const Unit& unit() const { return parameters_.units.front(); }

  bool adapts(int site) const { return first_parameters_[site] >= 0; }
  const Parameter& a(int site) const { return parameters_.all[first_parameters_[site]]; }
  const Parameter& b(int site, int64_t branch) const {
    return parameters_.all[first_parameters_[site] + 1 + branch];
  }

 private:
  LoraShape shape_;
  Parameters parameters_;
  std::vector<int> first_parameters_;  // By site, or -1.
};

// Some rows of a pass, with their adapter's memory.
struct PassTenant {
  TenantRows rows;
  const AdapterLayout* layout = nullptr;  // Null for the base alone.
  View weights;
  View gradient;
};

}  // namespace troupe
