// The model that a job trains: fetched, and fitted to the job's tokens, labels and adapter.
#pragma once

#include <memory>

#include "actors/service/job_observer.hpp"
#include "actors/service/job_request.hpp"
#include "io/data/dataset.hpp"
#include "model/peft.hpp"
#include "model/plan/graph.hpp"
#include "model/starting_weights.hpp"

namespace troupe {

// Planning needs no weights, and can do without data. With no_rows, the caller reads the data itself.
enum class Need { everything, shapes, no_rows };

// The folder of a model or of an adapter, which is downloaded if need be.
std::filesystem::path find_model(const std::string& name_or_path, const std::string& revision,
                                 const Environment& environment, JobObserver& observer,
                                 const std::stop_token& stop = {}, Need need = Need::everything);
std::filesystem::path find_adapter(const std::string& name_or_path, const Environment& environment,
                                   JobObserver& observer, const std::stop_token& stop = {});

// An adapter's own tokenizer counts, if it has one, since it may have more tokens.
std::filesystem::path tokenizer_folder_of(const WeightSources& sources);

class JobModel {
 public:
  // An edited tokenizer goes into a temporary folder in `scratch`. Throws InputError.
  JobModel(const Settings& settings, const JobRequest& request, const std::filesystem::path& scratch,
           JobObserver& observer, Need need);

  // How this model reads the data at `path`, but for a scratch folder. It refers to the last two arguments.
  DatasetRequest data_request(const Settings& settings, const std::string& path, const JobRequest& request,
                              JobObserver& observer) const;

  std::optional<Adapter> lora() const { return adapter_ ? std::optional(adapter_->adapter) : std::nullopt; }
  Model cut_to(int64_t layers) const;
  StartingWeights starting_weights() const { return {config, parameters, sources}; }

  // Fills a folder with all of the trained model or adapter but its weights' values.
  void lay_out(DType dtype, const std::filesystem::path& target) const;

  WeightSources sources;
  ModelConfig config;
  RowNeeds needs;
  Model model;
  Parameters parameters;  // Of the whole model.

 private:
  // Returns whether the embedding has rows that it must now learn, or has lost some.
  bool fit_tokens(const Settings& settings, const Environment& environment,
                  const std::filesystem::path& scratch, spdlog::logger& log);
  void fit_labels(const Settings& settings, const JobRequest& request, JobObserver& observer);
  void open_adapter(const Settings& settings, const JobRequest& request, spdlog::logger& log);
  void check_weights(const Settings& settings, const JobRequest& request, spdlog::logger& log);
  void build();

  int64_t stored_vocabulary_;
  std::filesystem::path tokenizer_folder_;
  std::unique_ptr<TemporaryFolder> edited_tokenizer_;
  std::map<std::string, int32_t> special_ids_;  // Those that changed, by their keys in config.json.
  std::optional<Classes> classes_;
  std::optional<PeftAdapter> adapter_;
};

}  // namespace troupe
