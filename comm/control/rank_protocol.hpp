// What a supervisor and its ranks say to each other, and its form on the wire: one msgpack value per frame.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "config/problem_type.hpp"
#include "config/settings.hpp"
#include "core/batch_shape.hpp"
#include "core/completion.hpp"
#include "core/document.hpp"
#include "core/kernel_watch.hpp"
#include "core/memory_use.hpp"
#include "core/pace.hpp"
#include "core/saved_state.hpp"
#include "core/trace.hpp"
#include "kernels/trials.hpp"

namespace troupe {
struct CallList;
struct CudaSurvey;
}  // namespace troupe

namespace troupe::control {

// From a rank

struct Hello {};

struct PutKey {
  std::string key;
  std::string value;
};

// Answered with a KeyValue, once some rank has put the key.
struct GetKey {
  std::string key;
  int64_t count = 0;  // If not 0, it asks for all of "KEY/0", "KEY/1" and so on, this many.
};

// The rank has its weights and its groups. These are the bytes that it allocated.
using Ready = MemoryUse;

// Only rank 0 reports steps and evaluations.
struct StepDone {
  int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double learning_rate = 0;
  int64_t tokens = 0;
  double seconds = 0;
  double loss_scale = 1;  // For the next step.
  bool skipped = false;   // Its gradient overflowed, so it has no norm and made no update.
  // Of a mixture of experts, as in LoadBalance. `loss` includes the auxiliary loss times its weight.
  std::optional<double> aux_loss;
  std::map<int64_t, double> expert_load;
  NamedMetrics metrics;
};

struct EvaluationDone {
  int64_t step = 0;
  double loss = 0;
  double seconds = 0;
  Metrics metrics;
  std::vector<double> class_counts;  // As kernel::CountPredictions counts them. The log does not keep them.
};

// The likeliest class of each row that this rank had in a round, and its probability.
struct Predicted {
  int64_t round = 0;
  std::vector<int64_t> classes;
  std::vector<double> probabilities;
  // In the place of those two, row after row: regression's outputs, or the probability of each of several
  // labels.
  std::vector<double> values;
};

// What a language model has written after a held-out row's prompt since its last report, without a stop
// token.
struct Completed {
  int64_t row = 0;
  std::vector<int32_t> ids;
  bool is_whole = true;
};

// The summed log-probabilities under the reference model, two for each row of a store, or NaN where the run
// has no need of one. The two are a pair's sides, or a row's own answer and its neighbour's.
struct References {
  std::vector<float> training;
  std::vector<float> held_out;
};

// How far the pass that finds them has come.
struct ReferenceProgress {
  int64_t rows_done = 0;
  int64_t rows = 0;
};

struct GenerationId {
  int64_t step = 0;  // The first that trains on it, or the one that its evaluation follows.
  bool held_out = false;

  auto operator<=>(const GenerationId&) const = default;
};

// The completions that GRPO samples at one time. Answered with Scored.
struct Generation {
  GenerationId id;
  int64_t sampled_after = 0;  // The step whose weights wrote it.
  std::vector<int64_t> rows;  // Of the store. Each has a group of consecutive completions.
  std::vector<Completion> completions;

  int64_t group() const { return std::ssize(completions) / std::ssize(rows); }
};

// Something that the user should know, such as which attention path is in use.
struct Note {
  std::string text;
  bool is_warning = false;
};

// The self-check is running this trial, or none any more. Answered with Noted.
struct Trying {
  std::optional<Trial> trial;
};

struct Traced {
  std::vector<Span> spans;
};

// A sign of life, at each beat of a Metronome.
struct Pulse {
  std::vector<std::string> calls;  // The rank's recent collectives.
  double seconds_waited = 0;       // By the collective that has been running longest.
  std::optional<RunningKernel> kernel;
  bool moves_state = false;  // It is loading or saving.
  int64_t pieces_moved = 0;  // So far, in all loads and saves.
  std::optional<Pace> pace;  // Since the last pulse that had one.
};

// From rank 0, in order with its steps and evaluations: a save holds the run as it is now.
struct Saving {
  SaveId save;
  UpdateHistory updates;
};

// This rank's part of a save is on the disk, and has been read back.
struct Saved {
  SaveId save;
  std::vector<SavedPiece> pieces;
  // Why the part was not saved after all. Only a snapshot or the last step's save may fail this way.
  std::string error;
  double seconds = 0;  // For which a snapshot held the state.
};

// The answer to Pause.
struct Paused {
  int64_t rounds_begun = 0;
};

// The rank has written its share of the model, or has stopped early as it was told. It stays connected, for
// its peers' sake, until it is dismissed.
struct Finished {
  bool exported = true;
  int64_t slow_calls = 0;  // As Kernels counts them.
};

// The rank stays connected, so that its peers do not fail in turn and hide the cause.
struct Failed {
  enum class Cause { error, bad_input, bad_link, divergence, device_error, failed_self_check };

  std::string message;
  Cause cause = Cause::error;
  int64_t step = 0;  // The training step whose numbers were not finite, if there is one.
};

// Where a rank keeps the step service's adapters.
struct AdapterCounts {
  int64_t on_device = 0;
  int64_t on_host = 0;
  int64_t on_disk = 0;
};

// Every rank answers every TenantOrder, though not always in order.
struct TenantResult {
  int64_t number = 0;
  std::vector<float> log_probabilities;  // Of the rank's own targets, from the first rank of a tensor group.
  std::vector<double> drawn;             // The results of a sampling pass, from rank 0.
  double gradient_norm = 0;              // If it is not finite, there was no update.
  std::string error;                     // Why a file could not be read or written.
  std::optional<AdapterCounts> adapters;
};

using Report = std::variant<Hello, PutKey, GetKey, Ready, StepDone, EvaluationDone, Predicted, Completed,
                            References, ReferenceProgress, Generation, Note, Trying, Traced, Pulse, Saving,
                            Saved, Paused, Finished, Failed, TenantResult>;

// From the supervisor

// How GPUs exchange tensors, from the fastest to the safest.
enum class Transport { nccl, nccl_no_nvls, nccl_no_p2p, host };

// The kernel faults of a job's earlier attempts.
struct KernelFaults {
  // Trials that ended an attempt. One with no subject stands for all of its engine's kernels.
  std::vector<Trial> fatal_trials;
  bool one_hung = false;  // A kernel hung in a step.
};

// Where an attempt resumes the run.
struct Resumption {
  std::string checkpoint;            // A relative path is within output_dir.
  std::vector<SavedPiece> snapshot;  // In the place of a checkpoint.
  int64_t step = 0;
  bool evaluated = false;  // An evaluation after that step is done.
  UpdateHistory updates;
  bool is_last_step = false;  // Early stopping or a request has ended the run there.
  References references;
  std::vector<Generation> generations;  // Sampled, and yet to be trained on in full.

  bool has_state() const { return !checkpoint.empty() || !snapshot.empty(); }
};

// Where a language model's completions end.
struct Completing {
  int64_t max_length = 0;  // Of a prompt and its completion together.
  std::vector<int32_t> stop_ids;
  bool streams = false;  // A prediction is reported token by token.
};

// The answer to Hello. Everything in it has been checked.
struct Assignment {
  GivenSettings settings;
  std::string model_folder;
  std::string model_config;    // JSON.
  std::string adapter;         // JSON, or empty if the whole model is trained.
  std::string adapter_folder;  // Empty for a new adapter.
  // As in WeightSources. Every rank inherits the descriptors.
  std::map<std::string, int> model_files;
  std::map<std::string, int> adapter_files;
  bool new_head = false;
  std::string export_folder;    // Holds tensor files that await their contents.
  std::string saving_folder;    // Gets a folder for each save in progress, and idle adapters.
  std::string gradient_folder;  // If not empty, holds blank tensor files for each step's gradient.
  int64_t threads = 1;
  Workload workload;
  Resumption resumption;
  // Descriptors of the token stores: dataset_name's, then eval_dataset_name's if there is one. Only the
  // leaders of batch groups inherit them, unless the ranks' drivers read them.
  std::vector<int> stores;
  // Inherited too: the rank's buffers for snapshots, and the resumption's snapshot by writer.
  std::vector<int> snapshot_buffers;
  std::map<int64_t, int> snapshot_files;
  bool rows_are_fed = false;  // The first store grows, and a step must wait to be told of its rows.
  bool predicts = false;      // Each held-out row's class or completion is reported, and no loss.
  Completing completing;
  std::optional<int> gpu;  // None for the CPU.
  Transport transport = Transport::nccl;
  KernelFaults kernel_faults;
  std::string address = "127.0.0.1";  // Of this host, as the others reach it.
};

struct KeyValue {
  std::string value;
  std::vector<std::string> values;  // In its place, if the question had a count.
};

// To stop early, all ranks must end on the same round. On Pause each rank begins no more rounds and reports
// how many it has begun. StopAfter then gives them all the highest count.
struct Pause {};

struct StopAfter {
  int64_t rounds = 0;
  bool finishes = false;            // The step reached counts as the job's last, so the model is saved.
  std::optional<int64_t> snapshot;  // The state is saved as the snapshot of this number, not as a checkpoint.
};

// A rank that has begun the step already, or saves it anyway, answers with a Saved that has this error.
struct TakeSnapshot {
  static constexpr std::string_view too_late = "the order came too late";

  SaveId save;
};

// The answer to EvaluationDone, for which ranks wait if Settings::acts_on_evaluations().
struct AfterEvaluation {
  bool saves = false;
  bool stops = false;
};

// The store of fed rows now reaches this far. All ranks hear it before any Pause that follows.
struct Fed {
  int64_t rows = 0;
};

struct Scored {
  GenerationId id;
  std::vector<double> advantages;  // By completion.
  NamedMetrics metrics;
};

// The step service's ranks carry these out in order.
struct TenantOrder {
  // An update also clears the gradient.
  enum class Kind { open, forward, forward_backward, sample, update, save, close };

  // The service sends no order that lies so far after one that is unanswered.
  static constexpr int64_t window = 256;

  int64_t number = 0;
  Kind kind = Kind::open;

  // A pass has a turn for each data rank.
  GivenBatches batches;
  std::vector<std::vector<TenantRows>> tenants;

  AdapterId adapter = 0;
  AdapterStart start;
  AdamStep step;
  std::string file;  // A save fills the tensors that this has.

  bool is_pass() const {
    return kind == Kind::forward || kind == Kind::forward_backward || kind == Kind::sample;
  }
};

struct Noted {};

struct Dismiss {};

using Order = std::variant<Assignment, KeyValue, Noted, Pause, StopAfter, AfterEvaluation, Fed, Scored,
                           TakeSnapshot, TenantOrder, Dismiss>;

std::string encode(const Report& report);
std::string encode(const Order& order);
std::string encode(const CudaSurvey& survey);
std::string encode(const CallList& calls);

// All throw RunError for anything that encode() did not write.
Report decode_report(std::string_view frame);
Order decode_order(std::string_view frame);
CudaSurvey decode_survey(std::string_view frame);
CallList decode_calls(std::string_view frame);

}  // namespace troupe::control
