// The commands that work in this process. Each is run by the source of its name, and a field is the flag of
// its name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "actors/service/slurm/slurm_options.hpp"
#include "actors/supervisor/run_job.hpp"
#include "actors/supervisor/verify_job.hpp"
#include "api/cli/job_arguments.hpp"
#include "core/environment.hpp"
#include "model/plan/graph.hpp"
#include "model/weights/base_quantisation.hpp"

namespace troupe {

struct TrainCommand : JobArguments {};
void run_command(const TrainCommand& command, const Environment& environment);

// Runs a job with its progress on standard error, and with this program as its ranks. Only a job that
// has a launch is the user's own, and worth saving when it is interrupted.
JobResult train_on_console(const GivenSettings& given, const Environment& environment,
                           const std::optional<Launch>& launch = {});

struct EvaluateCommand : JobArguments {};
void run_command(const EvaluateCommand& command, const Environment& environment);

struct PredictCommand : JobArguments {
  std::string output_file;
  int64_t max_new_tokens = 256;
};
void run_command(const PredictCommand& command, const Environment& environment);

struct ExportCommand {
  std::string model_name_or_path;  // A checkpoint.
  std::string output_dir;
  bool overwrite_output_dir = false;
};
void run_command(const ExportCommand& command, const Environment& environment);

struct PlanCommand : JobArguments {};
void run_command(const PlanCommand& command, const Environment& environment);

struct DataCommand : JobArguments {
  std::string rows = "3";  // How many to show, or "all".
};
void run_command(const DataCommand& command, const Environment& environment);

struct VerifyCommand : JobArguments {
  VerifyOptions options;
};

// Throws RunError, naming the first tensor, if the two runs differ.
void run_command(const VerifyCommand& command, const Environment& environment);

struct GenerateCommand {
  std::string model_name_or_path;
  std::string adapter_name_or_path;
  std::string model_revision;
  std::string system_prompt;
  bool allow_other_base = false;
  QuantisationFlags quantisation;
  std::vector<std::string> prompts;
  bool chat = false;               // Each prompt is a user's turn.
  std::vector<int32_t> input_ids;  // Instead of prompts, for a model with no tokenizer.
  int64_t max_new_tokens = 128;
  SamplingRule sampling{.temperature = 0};
  int64_t tensor_parallel_size = 1;
  bool use_cpu = false;
  uint64_t seed = 42;
  bool json = false;
};
void run_command(const GenerateCommand& command, const Environment& environment);

struct MergeCommand {
  std::string model_name_or_path;  // By default the one that the adapter names.
  std::string model_revision;      // Likewise.
  std::string cache_dir;
  std::string adapter_name_or_path;
  std::string output_dir;
  bool overwrite_output_dir = false;
  std::string save_dtype = "float32";
  bool allow_other_base = false;
  bool allow_unused_weights = false;
  bool original_base = false;
  QuantisationFlags quantisation;
};
void run_command(const MergeCommand& command, const Environment& environment);

struct DemoCommand {
  std::string output_dir;  // If empty, the model is not kept.
  bool overwrite_output_dir = false;
  bool json = false;
};

// Throws RunError if the model did not learn the task.
void run_command(const DemoCommand& command, const Environment& environment);

struct DoctorCommand {
  bool json = false;
};

// A machine without GPUs is a finding, not a failure. Throws RunError only if there are GPUs and a small
// job fails on them.
void run_command(const DoctorCommand& command, const Environment& environment);

struct ServeCommand {
  std::string state_dir;
  int64_t slots = 0;  // 0 for one for each GPU, or else for each core.
  int64_t max_queued = 10'000;
  int64_t keep_jobs = 100'000;  // Finished ones.

  std::string listen;       // tcp://ADDRESS:PORT
  std::string server_key;   // A .key_secret file.
  std::string client_keys;  // A folder of .key files.
  // Folders that TCP clients' jobs may read. The first allow_dir also holds each client's own folder.
  std::vector<std::string> allow_dir;
  std::vector<std::string> allow_read_dir;
  bool allow_hub = false;        // Whether these jobs may name models on the hub.
  bool allow_hub_token = false;  // Whether they do so with the service's token and cache.
  bool allow_python = false;     // Whether they may name reward functions that are not built in.
  std::optional<int64_t> max_slots_per_key;
  std::optional<int64_t> max_queued_per_key;
  std::optional<std::string> max_disk_per_key;
  std::optional<int64_t> max_priority;

  std::string executor = "local";
  service::SlurmOptions slurm;

  GivenSettings flags;  // use_cpu, and the settings that the base shares with `troupe train`.
  std::optional<std::string> base_model;
  std::optional<int> tinker_port;  // 0 for any.
  std::optional<std::string> tinker_host;
  std::optional<int64_t> max_lora_rank;
  std::optional<int64_t> resident_lora_ranks;
  std::optional<std::string> adapter_host_memory;
  std::optional<int64_t> max_models;

  int dashboard_port = 0;  // 0 for any.
  bool no_dashboard = false;
  bool json = false;  // Print the endpoints and the URLs once the service listens.
};
void run_command(const ServeCommand& command, const Environment& environment);

// Hidden. It is what `troupe serve --executor slurm` has sbatch run.
struct SlurmJobCommand {
  std::string folder;
  bool other = false;  // It is not machine 0.
};
void run_command(const SlurmJobCommand& command, const Environment& environment);

struct KeysCommand {
  std::string name;  // The path of the two files, without .key and .key_secret.
  bool json = false;
};
void run_command(const KeysCommand& command, const Environment& environment);

}  // namespace troupe
