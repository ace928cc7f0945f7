// The step service's adapters, as a plan sees them. It records where one could apply. Which do, with which
// ranks and in which memory, is known only when a pass runs.
#pragma once

#include <array>

#include "core/tenancy.hpp"
#include "model/plan/parameters.hpp"

namespace troupe {

// The linear layers that share one input, or a stack of experts, as far as this rank computes them.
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

  // Of a stack, whose one branch is named after PEFT's wrapper.
  std::string stack;
  int64_t experts = 0;
  Range own_experts;
  GroupKind group = GroupKind::data;  // The ranks with the same factors.
};

// Where the factors of an adapter of some shape lie in one run of elements. As in LoraFactors, a site's A
// matrices are stacked, and the factor on its unsplit side is replicated. Experts' matrices lie one below the
// other, so their B is a piece of an [experts, outputs, rank] tensor.
class AdapterLayout {
 public:
  // The elements that one group of ranks has alike. The tensor group replicates the first of them.
  struct Part {
    Range elements;
    Range replicated;
  };

  AdapterLayout(std::span<const TenantSite> sites, LoraShape shape);

  const LoraShape& shape() const { return shape_; }
  const Parameters& parameters() const { return parameters_; }
  float scale() const { return static_cast<float>(LoraShape::alpha / static_cast<double>(shape_.rank)); }
  int64_t size() const { return parts_.back().elements.end; }
  // `group` is the data group, or that of the same experts.
  const Part& part(GroupKind group) const { return parts_[group == GroupKind::data ? 0 : 1]; }

  bool adapts(int site) const { return first_parameters_[site] >= 0; }
  const Parameter& a(int site) const { return parameters_.all[first_parameters_[site]]; }
  const Parameter& b(int site, int64_t branch) const {
    return parameters_.all[first_parameters_[site] + 1 + branch];
  }

 private:
  LoraShape shape_;
  Parameters parameters_;
  std::array<Part, 2> parts_;
  std::vector<int> first_parameters_;  // By site, or -1.
};

// Some rows of a pass, with their adapter's memory.
struct PassTenant {
  TenantRows rows;
  const AdapterLayout* layout = nullptr;  // Null for the base alone.
  View weights;
  View gradient;
  int64_t index = 0;  // Among those at the experts.
};

}  // namespace troupe
