// What a supervisor and its ranks say to each other, and its form on the wire: one msgpack value per frame.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "config/settings.hpp"
#include "core/batch_shape.hpp"
#include "core/trace.hpp"

namespace troupe {
struct CudaSurvey;
}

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
};

// The rank has its weights and its groups. These are the bytes that it allocated.
struct Ready {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t slots = 0;  // Whole units, gathered or awaiting reduction.
  int64_t activations = 0;
};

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
};

struct EvaluationDone {
  int64_t step = 0;
  double loss = 0;
  double seconds = 0;
};

// Something that the user should know, such as which attention path is in use.
struct Note {
  std::string text;
};

struct Traced {
  std::vector<Span> spans;
};

// The rank's share of the model is written. It stays connected, for its peers' sake, until it is dismissed.
struct Finished {};

// The rank stays too, so that its peers do not fail in turn and hide the cause.
struct Failed {
  enum class Cause { error, bad_input, bad_link, divergence };

  std::string message;
  Cause cause = Cause::error;
};

using Report =
    std::variant<Hello, PutKey, GetKey, Ready, StepDone, EvaluationDone, Note, Traced, Finished, Failed>;

// From the supervisor

// How GPUs exchange tensors, from the fastest to the safest.
enum class Transport { nccl, nccl_no_p2p, host };

// The answer to Hello. Everything in it has been checked.
struct Assignment {
  GivenSettings settings;
  std::string model_folder;
  std::string export_folder;  // Holds tensor files that await their contents.
  int64_t threads = 1;
  int64_t train_rows = 0;
  int64_t eval_rows = 0;
  BatchShape train_capacity;
  BatchShape eval_capacity;
  // Descriptors of the token stores: dataset_name's, then eval_dataset_name's if there is one. Only the
  // leaders of batch groups inherit them.
  std::vector<int> stores;
  std::optional<int> gpu;  // None for the CPU.
  Transport transport = Transport::nccl;
};

struct KeyValue {
  std::string value;
};

struct Dismiss {};

using Order = std::variant<Assignment, KeyValue, Dismiss>;

std::string encode(const Report& report);
std::string encode(const Order& order);
std::string encode(const CudaSurvey& survey);

// All throw RunError for anything that encode() did not write.
Report decode_report(std::string_view frame);
Order decode_order(std::string_view frame);
CudaSurvey decode_survey(std::string_view frame);

}  // namespace troupe::control
