// Records a model's forward function, and differentiates it.
//
// An op emits its forward tasks and leaves a function that emits its derivative. Every column of a value
// has one consumer, so a gradient is written once and never summed; the residual stream's is carried by
// the norm. Ops know nothing of frozen weights: the graph drops whatever leads to no trained one.
#pragma once

#include <map>

#include "model/plan/adapter.hpp"
#include "model/plan/tape.hpp"

namespace troupe {

enum class Purpose { training, evaluation, generation };

struct RecordingOptions {
  Purpose purpose = Purpose::training;
  Axis tensor;
  Axis sequence;
  BatchShape capacity;
  DType dtype = DType::f32;    // Of weights, and of activations unless they say otherwise.
  bool checkpointing = false;  // Backward computes each block again from its input.
  int64_t context = 0;         // In generation, the tokens that the cache holds.
};

class Graph {
 public:
  explicit Graph(const RecordingOptions& options);

  const RecordingOptions& options() const { return options_; }
  const Axis& tensor() const { return options_.tensor; }
  const Axis& sequence() const { return options_.sequence; }
  bool training() const { return options_.purpose == Purpose::training; }

  // Before the first parameter. The adapter must outlive the graph.
  void adapt(const Adapter& adapter) { adapter_ = &adapter; }
  const Adapter* adapter() const { return adapter_; }
  bool freezes(const std::string& module) const {
    return adapter_ != nullptr && !adapter_->saved.contains(module);
  }

  // Numbers the model's dropouts.
  uint32_t new_noise_site() { return noise_sites_++; }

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
  Value constant(std::vector<float> row);

  void emit(Task task);
  // Backward will run `recipe` when it needs the value, which forward then need not keep.
  void recompute_with(Value value, Task recipe);

  // Offers a value from which all that follows can be computed again. Each unit's first offer is taken as its
  // input, which checkpointing keeps and a probe watches.
  void offer_input(Value value);

  void set_logits(Value logits) { tape_.logits = logits; }
  RowNeeds& needs() { return tape_.needs; }
  Range prediction_tallies() const { return tape_.prediction_tallies(); }

  // Derivatives run in reverse order, and only for training.
  void on_backward(std::function<void()> derivative);

  // For derivatives: a gradient that has been written, the place to write one, and a value that is one.
  std::optional<Value> gradient_if_any(Value value) const;
  Value gradient(Value value) const;
  Value new_gradient(Value of);
  void set_gradient(Value value, Value gradient);

  // For a value that also skips its one consumer: the gradient along that skip, which its maker must add.
  void carry_gradient(Value value, Value gradient) { carried_.emplace(value.id, gradient); }
  std::optional<Value> carried_gradient(Value value) const;

  // Differentiates if the purpose is training, and gives up the tape.
  Tape finish();

 private:
  void drop_needless_derivatives();

  RecordingOptions options_;
  const Adapter* adapter_ = nullptr;
  Tape tape_;
  uint32_t noise_sites_ = 0;
  int units_ = 0;
  int unit_ = -1;
  std::optional<int> unit_before_;  // Until the current one has its input.
  int op_ = 0;
  std::vector<std::function<void()>> derivatives_;
  std::map<int, int> gradients_;  // Both are ids of whole activations.
  std::map<int, Value> carried_;
};

// A model is its forward function, from ids to loss.
using Model = std::function<void(Graph&)>;

// Runs the passes that need no schedule: record, differentiate and recompute.
Tape record(const Model& model, const RecordingOptions& options);

}  // namespace troupe
