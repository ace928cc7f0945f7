// The model that a job trains: fetched, and fitted to the job's tokens, labels and adapter.
#pragma once

#include <memory>

#include "io/data/dataset.hpp"
#include "job/job_observer.hpp"
#include "job/job_request.hpp"
#include "job/setup/data_reader.hpp"
#include "job/setup/held_weights.hpp"
#include "job/setup/job_data.hpp"
#include "model/layers/head.hpp"
#include "model/plan/graph.hpp"
#include "model/weights/model_folder.hpp"
#include "model/weights/peft.hpp"
#include "model/weights/starting_weights.hpp"

namespace troupe {

// The adapter's folder if it has a tokenizer, which may have more tokens; otherwise the model's.
std::filesystem::path tokenizer_folder_of(const WeightSources& sources);

struct InputOptions {
  std::filesystem::path scratch;      // For an edited tokenizer, and for tokens that are not kept.
  std::filesystem::path token_cache;  // May be empty.
  Need need = Need::everything;
  bool continues_format_1 = false;  // See DatasetOptions.
};

class JobModel {
 public:
  // Throws InputError.
  JobModel(const Settings& settings, const JobRequest& request, const InputOptions& options,
           JobObserver& observer);

  // How this model reads the rows of a split. The result keeps references to `request` and `observer`.
  DatasetRequest data_request(const Settings& settings, Split split, const JobRequest& request,
                              JobObserver& observer) const;

  std::optional<Adapter> lora() const { return adapter_ ? std::optional(adapter_->adapter) : std::nullopt; }
  Model cut_to(int64_t layers) const;
  // For planning: the model as it would be if these settings added an adapter or quantised the base, perhaps
  // cut to its first layers. Throws InputError if the job could not have them.
  Model model_under(const Settings& settings, std::optional<int64_t> layers = {}) const;
  StartingWeights starting_weights() const { return {config, parameters, sources}; }

  const std::filesystem::path& tokenizer_folder() const { return tokenizer_folder_; }
  ModelOutline outline(DType dtype) const;

  // The completions' texts as JSON, in order. Without a tokenizer they stay lists of ids.
  std::vector<std::string> decoded(const std::map<int64_t, std::vector<int32_t>>& completions) const;

  JobData data;
  ModelFinder finder;
  WeightSources sources;  // With Need::everything it names the files that `weights` holds.
  ModelConfig config;
  RowNeeds needs;
  int64_t context = 0;  // The longest row that the model is made for.
  Model model;
  Parameters parameters;  // Of the whole model.
  std::optional<HeldWeights> weights;
  const bool continues_format_1;  // If so, the job is not refused for what the first release allowed.
  DataReader reader;

 protected:
  // Takes all that the saved model needs from the source folders.
  void take_companions(const TrainedEnds& ends) {
    companions_ = read_companions(sources, tokenizer_folder_, ends);
  }

 private:
  // Returns whether the embedding has rows that it must now learn, or has lost some.
  bool fit_tokens(const Settings& settings, const Environment& environment,
                  const std::filesystem::path& scratch, spdlog::logger& log);
  // Has transformers pad a batch with the id that a decoder's score head passes over.
  void fit_padding(const Settings& settings);
  void fit_labels(const Settings& settings, const JobRequest& request, JobObserver& observer);
  void fit_reward_head(const Settings& settings, const JobRequest& request);
  void fit_quantisation(const Settings& settings, const JobRequest& request, Need need, spdlog::logger& log);
  void open_adapter(const Settings& settings, const JobRequest& request);
  void take_weights(const Settings& settings, const JobRequest& request, JobObserver& observer);
  void build();

  int64_t stored_vocabulary_;
  std::filesystem::path tokenizer_folder_;
  Objective objective_;
  std::unique_ptr<TemporaryFolder> edited_tokenizer_;
  Companions companions_;
  bool has_trained_head_ = false;  // A classifier's, in the model or in the adapter.
  bool is_stored_quantised_ = false;
  std::optional<ProblemType> problem_type_;  // As given, stored, or implied by a head with one score.
  std::optional<Classes> classes_;
  std::optional<PeftAdapter> adapter_;
};

}  // namespace troupe
