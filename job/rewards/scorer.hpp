// Runs a model with one score on lists of ids, on one device, in passes without padding.
#pragma once

#include <optional>
#include <span>

#include "config/settings.hpp"
#include "model/plan/executor.hpp"
#include "model/weights/starting_weights.hpp"

namespace troupe {

// The most tokens that a text may have.
int64_t positions_of(const ModelConfig& config);

// For passes of so many tokens. `adapter_folder` may be empty. Throws InputError.
Program scoring_program(const ModelConfig& config, const std::filesystem::path& adapter_folder, DType dtype,
                        int64_t tokens);

class Scorer {
 public:
  // Loads the weights. Throws InputError if they lack the head, or have tensors that the model has not.
  Scorer(ModelConfig config, WeightSources sources, const Settings& settings, int64_t pass_tokens,
         Device& device, Kernels& kernels);

  // No text is empty, has more than positions_of() tokens, or has an id outside the vocabulary.
  std::vector<float> score(std::span<const std::vector<int32_t>> texts);

 private:
  // All that depends on the tokens of a pass.
  struct Workspace {
    Workspace(Program built, Device& device, Kernels& kernels, Stream& stream);

    const Program program;
    const BatchLayout layout;
    Buffer arena;
    Buffer host_batch;
    Buffer device_batch;
    Buffer tallies;
    Buffer scores;  // On the host.
    Executor executor;
  };

  void plan_for(int64_t tokens);
  void load(const Settings& settings);
  void run(std::span<const std::vector<int32_t>> texts, const BatchShape& shape, const BatchShape& totals,
           float* scores);

  const ModelConfig config_;
  const WeightSources sources_;
  const DType dtype_;
  Device& device_;
  Kernels& kernels_;
  std::vector<Buffer> units_;
  std::unique_ptr<Stream> stream_;
  std::optional<Workspace> workspace_;
};

}  // namespace troupe
