// Continues a sequence of ids with a saved model, on one device, keeping keys and values between tokens.
#pragma once

#include <filesystem>

#include "core/memory_use.hpp"
#include "core/random.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "model/plan/executor.hpp"
#include "model/weights/base_quantisation.hpp"

namespace troupe {

struct Sampling {
  double temperature = 0;  // Zero always takes the likeliest token.
  int64_t top_k = 0;       // Zero for no limit.
  double top_p = 1;
};

int32_t sample(std::span<const float> logits, const Sampling& sampling, RandomKey key);

// The ids that end a text, by the folder's two configs and by its tokenizer, which may be null.
std::vector<int32_t> stop_ids(const std::filesystem::path& folder, const Tokenizer* tokenizer);

struct Completion {
  int64_t max_new_tokens = 0;
  std::vector<int32_t> stop_ids;
  Sampling sampling;
  RandomKey key{0};
  std::function<void(int32_t id)> on_token;  // May be empty.
};

class Generator {
 public:
  // `context` bounds a sequence's length. Throws InputError if the model is not supported.
  Generator(const WeightSources& sources, int64_t context, Device& device, Kernels& kernels,
            const QuantisationFlags& quantisation = {});

  // Returns the new ids, without the stop id. Throws InputError for an id out of range.
  std::vector<int32_t> complete(std::span<const int32_t> prompt, const Completion& completion);

  MemoryUse memory() const;

 private:
  // Takes the next piece of the sequence that is not in the cache.
  void run(std::span<const int32_t> sequence);

  const int64_t context_;
  const ModelConfig config_;
  const Program program_;
  const BatchLayout layout_;
  Buffer arena_;
  Buffer host_batch_;
  Buffer device_batch_;
  Buffer logits_;
  std::vector<Buffer> units_;
  std::unique_ptr<Stream> stream_;
  Executor executor_;
  int64_t past_ = 0;
};

}  // namespace troupe
