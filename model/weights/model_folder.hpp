// A Hugging Face model folder as a whole: making a new one, and describing a trained one.
#pragma once

#include <filesystem>
#include <map>

#include "model/plan/parameters.hpp"
#include "model/weights/peft.hpp"
#include "model/weights/starting_weights.hpp"
#include "model/weights/unchanged_tensors.hpp"

namespace troupe {

// Writes config.json and freshly initialised weights, drawn as transformers draws them.
void create_random_model(const ModelConfig& config, uint64_t seed, const std::filesystem::path& folder);

// All that goes beside a model's config and trained weights. It is in memory or held open, so saving needs no
// source folder.
struct Companions {
  FolderContents files;  // The tokenizer's, the processor's, and generation_config.json.
  std::map<std::string, int32_t> special_ids;   // For config.json, such as a new eos_token_id.
  bool changes_generation = false;              // generation_config.json is not the base model's.
  std::shared_ptr<UnchangedTensors> unchanged;  // May be null.
};

struct TrainedEnds {
  std::vector<int32_t> ids;    // The saved model must stop at each.
  std::optional<int32_t> eos;  // The tokenizer's EOS id, if it is among `ids`.
};

// `tokenizer` is a source's folder, or holds an edited copy.
Companions read_companions(const WeightSources& sources, const std::filesystem::path& tokenizer,
                           const TrainedEnds& ends = {});

// A trained model or adapter without its trained weights' values.
struct ModelOutline {
  FolderContents files;                         // The config and its companions.
  std::vector<TensorInfo> tensors;              // The trained ones, under the names that they are saved with.
  std::string base_fingerprint;                 // An adapter's.
  std::shared_ptr<UnchangedTensors> unchanged;  // Null if there are none.
  std::string base_quantisation;                // The name of the scheme that an adapter's base is held in.

  int64_t unchanged_bytes() const { return unchanged ? unchanged->bytes() : 0; }

  // Writes the files, and tensor files in which the trained tensors are blank.
  void lay_out(const std::filesystem::path& folder) const;

  // Keeps the outline in a checkpoint, and takes it out again. The checkpoint shares the unchanged tensors
  // with an `earlier` one if it can. read() throws InputError.
  void keep_in(const std::filesystem::path& checkpoint, const std::filesystem::path& earlier = {}) const;
  static ModelOutline read(const std::filesystem::path& checkpoint);
  static std::filesystem::path folder_in(const std::filesystem::path& checkpoint) {
    return checkpoint / "model-files";
  }
};

// A model's config gets the spellings of transformers 4 and 5.
ModelOutline outline_of_model(const Companions& companions, const ModelConfig& config,
                              const Parameters& parameters, DType dtype);
ModelOutline outline_of_adapter(const Companions& companions, const ModelConfig& config,
                                const PeftAdapter& adapter, const Parameters& parameters, DType dtype);

// Whether the model was saved as a classifier, and not, say, as a bare encoder or a language model.
bool comes_with_head(const ModelConfig& config);

// Throws InputError if a model saved without these tensors would be damaged. The head of another task may go.
void refuse_unused(const std::vector<std::string>& tensors, const ModelConfig& config,
                   const std::filesystem::path& folder);

// Whether a file in a model folder belongs to the model, and so must go when another replaces it.
bool is_model_file(const std::string& name);

}  // namespace troupe
