// Records a model's forward function, and differentiates it.
//
// An op emits its forward tasks and leaves a function that emits its derivative. A value may have any number
// of consumers: each derivative contributes to its gradient, and the graph sums them. Ops know nothing of
// frozen weights: the graph drops whatever leads to no trained one.
#pragma once

#include <map>
#include <set>
#include <utility>

#include "model/plan/adapter.hpp"
#include "model/plan/quantisation.hpp"
#include "model/plan/tape.hpp"

namespace troupe {

// A counting pass is training's forward pass without the objective. It only counts the routers' choices.
enum class Purpose { training, counting, evaluation, sampling };

struct RecordingOptions {
  Purpose purpose = Purpose::training;
  Axis tensor;
  Axis sequence;
  BatchShape capacity;
  DType dtype = DType::f32;             // Of weights, and of activations unless they say otherwise.
  UpdateRule rule = UpdateRule::adamw;  // Of the weights that are trained.
  bool checkpointing = false;           // Gradient checkpointing: backward reruns each block.
  bool keeps_activations = false;  // Even those that are cheap to compute again. Checkpointing overrides it.
  std::optional<int64_t> head_chunk_size;  // The targets whose logits exist at one time.
  Axis expert;
  int64_t ranks = 1;       // In the world.
  bool pure_bf16 = false;  // Trained weights have no masters, and their gradients and moments are bf16.
  bool offloads_activations = false;     // Checkpointed blocks' inputs wait in host memory.
  std::optional<int64_t> mlp_tile_size;  // The tokens whose MLP activations exist at one time.
  std::optional<double> balance_weight;  // Of the experts' load-balancing loss, if not the model's own.
  bool disables_dropout = false;
  bool has_reference = false;   // A frozen copy of the trained weights scores each target too.
  int64_t round_documents = 0;  // As in Workload.
  SamplerSize sampler;
  SamplingRule sampling;
  int64_t max_tenant_rank = 0;  // Zero unless the step service's clients bring the adapters.
};

enum class Result { replaced, added_to };

class Graph {
 public:
  explicit Graph(const RecordingOptions& options);

  const RecordingOptions& options() const { return options_; }
  const Axis& tensor() const { return options_.tensor; }
  const Axis& sequence() const { return options_.sequence; }
  const Axis& expert() const { return options_.expert; }
  bool has_dropout() const {
    return !options_.disables_dropout && (training() || options_.purpose == Purpose::counting);
  }
  bool sampling() const { return options_.purpose == Purpose::sampling; }
  bool shares_prompts() const { return options_.capacity.unshared > 0; }
  bool adds_to_tallies() const { return !sampling() && !next_original_; }
  bool training() const { return options_.purpose == Purpose::training; }
  bool keeps_activations() const { return options_.keeps_activations && !options_.checkpointing; }

  // Before the first parameter. The adapter must outlive the graph.
  void adapt(const Adapter& adapter) { adapter_ = &adapter; }
  void quantise(Quantisation quantisation) { quantisation_ = std::move(quantisation); }
  const Adapter* adapter() const { return adapter_; }
  bool freezes(const std::string& module) const {
    return adapter_ != nullptr && !adapter_->saved.contains(module);
  }
  // Whether the linear module's weight is packed if it is frozen.
  bool quantises(const std::string& module) const {
    return quantisation_.codes != kernel::Codes::none && quantisation_.packs(module + ".weight", false);
  }

  bool has_tenants() const { return options_.max_tenant_rank > 0; }
  // Returns its number.
  int declare_site(TenantSite site) {
    tape_.tenant_sites.push_back(std::move(site));
    return static_cast<int>(tape_.tenant_sites.size()) - 1;
  }
  const TenantSite& site(int number) const { return tape_.tenant_sites[number]; }

  // Reserves `count` consecutive numbers for dropout sites, and returns the first.
  uint32_t new_noise_sites(uint32_t count) { return std::exchange(noise_sites_, noise_sites_ + count); }

  // Parameters declared from now on go into a new unit, or into the one that holds `weight`.
  void begin_unit();
  void resume_unit_of(Weight weight);
  Weight parameter(Parameter parameter);
  const Parameter& operator[](Weight weight) const { return tape_.parameters.all[weight.id]; }

  Value value(Extent rows, int64_t cols, Placement placement, std::optional<DType> dtype = {});
  // One row for each of this sequence rank's tokens, or for this tensor rank's share of those if the
  // placement splits tokens.
  Value per_token(int64_t cols, Placement placement, std::optional<DType> dtype = {});
  // With the rows and the placement of another value, and by default its width and type.
  Value like(Value other, std::optional<int64_t> cols = {}, std::optional<DType> dtype = {});
  Value lasting(int64_t rows, int64_t cols, std::optional<DType> dtype = {});
  Value spanning_passes(int64_t rows, int64_t cols, std::optional<DType> dtype = {});
  Value constant(std::vector<float> row, DType dtype = DType::f32);
  Extent rows_of(Value value) const;
  // At least one. They start at the same rows whatever the capacity, so it has no part in any sum's rounding.
  std::vector<Range> tiles_of(Value value, int64_t size) const;
  DType dtype_of(Value value) const { return tape_.activations[value.id].dtype; }

  void emit(Task task);
  // Backward will run `recipe` when it needs the value, which forward then need not keep, unless the options
  // say to keep it.
  void recompute_with(Value value, Task recipe);

  // Backward will find the value as forward left it, even under gradient checkpointing.
  void keep(Value value);

  // Offers a value from which all that follows can be recomputed. A unit's first offer becomes its input,
  // which gradient checkpointing keeps and a probe checks for non-finite values.
  void offer_input(Value value);

  // Has the loader add a column to each batch. Returns its place among BatchViews::columns.
  int64_t declare_column(TargetColumn column) {
    tape_.columns.push_back(std::move(column));
    return std::ssize(tape_.columns) - 1;
  }

  void set_logits(Value logits) { tape_.logits = logits; }
  RowNeeds& needs() { return tape_.needs; }
  Routers& routers() { return tape_.routers; }
  void set_rope_switch(int64_t length) { tape_.rope_switch = length; }
  Range prediction_tallies() const { return tape_.prediction_tallies(); }

  // Derivatives run in reverse order, and only for training.
  void on_backward(std::function<void()> derivative);

  // Records some ops, and returns their derivative instead of leaving it for backward. A derivative may call
  // this too, to run ops again and differentiate them at once.
  std::function<void()> record_apart(const std::function<void()>& ops);

  // Records the whole body once more, as in evaluation, on the weights that the run began with. Those that
  // are trained get frozen copies. A program that has no use for it keeps only the copies, so that all have
  // the same units.
  void record_reference(const std::function<void()>& ops);

  // Announces an op that overwrites the value. Nothing may have read it yet, and the derivative of its
  // producer must not read it. It is then kept for backward, whatever recipe it had.
  void change_in_place(Value value);

  // The sum of the contributions so far, to be read. Columns that have none are zero.
  Value gradient(Value of);
  // Like gradient(), but in unshared memory, for the derivative of an op that works in place.
  Value writable_gradient(Value of);

  // Adds a term to the gradient of `of`, and returns the term, which the caller must then overwrite.
  Value new_contribution(Value of);
  // Like new_contribution(), for a kernel that can also add to its output, which saves a pass.
  std::pair<Value, Result> accumulating_contribution(Value of);
  // Contributes a value that exists already, and that nothing writes again.
  void contribute(Value of, Value term);
  // Removes the contributions to a whole value, for a kernel that adds their sum to its own.
  std::optional<Value> take_gradient(Value of);

  // Differentiates if the purpose is training, and gives up the tape.
  Tape finish();

 private:
  struct Gradient {
    struct Term {
      Range cols;
      Value value;
      bool is_shared = false;
    };

    Value sum;                   // As wide as the whole activation.
    bool is_shared = false;      // `sum` is also another value's gradient, so it must not change.
    std::vector<Range> written;  // The columns of `sum` that hold something.
    std::vector<Term> pending;   // Yet to be added.

    std::vector<Range> gaps_in(Range cols) const;
  };

  bool is_whole(Value value) const { return value.width() == tape_.activations[value.id].cols; }
  Value new_gradient_like(Value value);
  Gradient& gradient_state(Value of);
  void unshare(Gradient& state);
  void zero_gaps(Gradient& state, Range cols);
  void drop_needless_derivatives();
  bool packs(const Parameter& parameter) const;

  RecordingOptions options_;
  const Adapter* adapter_ = nullptr;
  Quantisation quantisation_;
  Tape tape_;
  uint32_t noise_sites_ = 0;
  int units_ = 0;
  int unit_ = -1;
  std::optional<int> unit_before_;    // The previous unit, until the current unit has its input.
  std::optional<int> next_original_;  // In the reference: the parameter that is declared again next.
  int op_ = 0;                        // Zero in forward.
  std::vector<std::function<void()>> derivatives_;
  std::set<int> consumed_;
  std::set<int> overwritten_;          // By an op that backward has passed.
  std::map<int, Gradient> gradients_;  // By activation.
};

// The forward function from ids to loss: a body, its head and an objective.
using Model = std::function<void(Graph&)>;

// Runs the passes that need no schedule: record, differentiate, recompute and offload.
Tape record(const Model& model, const RecordingOptions& options);

}  // namespace troupe
