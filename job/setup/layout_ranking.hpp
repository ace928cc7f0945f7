// Ranks the layouts of a job by their modelled step, and finds the best that fit.
//
// Whole plans for all would take too long. So a pass is recorded once for all micro-batch sizes and
// shardings, a sharding is scheduled once for all passes, both on a sample of the layers, and only a layout
// that is due and may fit is planned.
#pragma once

#include <limits>
#include <list>

#include "job/setup/job_inputs.hpp"
#include "job/setup/layer_sample.hpp"
#include "job/setup/memory_limit.hpp"
#include "job/setup/proposal.hpp"

namespace troupe {

class LayoutRanking {
 public:
  static constexpr double any_time = std::numeric_limits<double>::infinity();

  // It keeps references to all but the workload.
  LayoutRanking(const JobInputs& inputs, const Settings& job, const Workload& workload,
                const MemoryLimit& limit);

  // The fastest layout that fits of each mesh, up to `most`. `base` is the job's settings, perhaps with
  // leaner numbers, and `model` goes with it. Layouts that seem to take more than `longest` seconds are
  // passed over.
  std::vector<Proposal> best(const Model& model, const Settings& base, size_t most,
                             double longest = any_time);

  // The shortest step that best() has met, if weights, gradients and the update took no time.
  double unhindered_seconds() const { return unhindered_seconds_; }

 private:
  // A way to run a micro-batch on a mesh.
  struct Pass {
    int64_t rows = 0;
    bool checkpointing = false;
    bool offloads = false;
    std::optional<int64_t> tile_size;
    PassCost cost;
    int64_t activations = 0;                    // A lower bound, until a plan has told.
    std::map<std::string, int64_t> workspaces;  // By gpu_attention, as far as plans have told.
  };

  // A ZeRO stage and what it offloads.
  struct State {
    int64_t zero_stage = 0;
    int offloaded = 0;   // Nothing, the optimizer, or the weights too.
    MemoryUse resident;  // With a lower bound on the buffers.
    StateCost cost;
  };

  // Tiles and offloaded activations cost time, so they wait until one checkpointed row proves too large.
  enum class Passes { usual, for_long_rows };

  // Splitting the experts saves no activations and no arithmetic. So until such a layout is due and may fit,
  // the pass without the split stands in for its own.
  struct Candidate {
    Settings layout;
    Passes kind;
    Pass* pass;
    bool has_stand_in;
    MemoryUse resident;
  };

  using MeshSizes = std::tuple<int64_t, int64_t, int64_t>;
  static MeshSizes sizes_of(const Settings& layout);

  // Layouts that agree in these have the same workload: both micro-batch sizes, and a mark for the data
  // ranks.
  using Batches = std::array<int64_t, 3>;
  Batches batches_of(const Settings& layout) const;

  void add_candidates(const LayerSample& sample, Settings layout, Passes kind);
  const std::vector<State>& states_of(const LayerSample& sample, Settings layout);
  std::list<Pass>& passes_of(const LayerSample& sample, Settings layout, Passes kind);
  std::list<Pass> record_passes(const LayerSample& sample, Settings layout,
                                const std::vector<int64_t>& row_counts);
  bool has_recorded(const Settings& layout, Passes kind) const;
  bool may_fit(const Candidate& candidate);
  std::optional<Proposal> proposal_if_it_fits(const Model& model, Candidate candidate);
  std::optional<Proposal> plan_if_it_fits(const Model& model, const Candidate& candidate);
  void set_rows(Settings& layout, int64_t rows) const;
  const Workload& workload_of(const Settings& layout);

  const JobInputs& inputs_;
  const Settings& job_;
  const MemoryLimit& limit_;
  const AssumedRates rates_;
  const int64_t global_batch_;
  const bool evaluates_;
  double unhindered_seconds_ = any_time;
  std::map<Batches, Workload> workloads_;
  std::map<MeshSizes, int64_t> least_workspaces_;  // Without cuDNN's, as far as plans have told.
  // Leaner numbers share their passes, unless they add an adapter.
  std::map<std::tuple<bool, MeshSizes, Passes>, std::list<Pass>> passes_;

  // Of one call of best(). With one data rank several ZeRO stages are the same layout, so the job's own
  // leads.
  std::multimap<std::pair<double, bool>, Candidate> candidates_;
  std::map<std::pair<int64_t, int64_t>, std::vector<State>> states_;  // By the tensor and the expert size.
};

}  // namespace troupe
