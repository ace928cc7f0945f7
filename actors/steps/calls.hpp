// What a client may ask of the step service, and what it gets. Both gateways turn their protocol into these,
// and check only its form. The desk checks every value.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "actors/address.hpp"
#include "core/completion.hpp"
#include "core/tenancy.hpp"

namespace troupe::steps {

// The most bytes in one request, in either protocol.
constexpr int64_t largest_request = 32 << 20;

// Position i of `tokens` predicts targets[i]. A client's ids have 64 bits until they are checked.
struct Datum {
  std::vector<int64_t> tokens;
  std::vector<int64_t> targets;
  std::map<std::string, std::vector<float>> inputs;  // weights, or advantages and logprobs.
};

enum class SaveKind { weights, sampler_weights, external_weights };

namespace request {

// A gateway has found this wrong with a request whose numbers it could read. It is refused through its
// future, so that it uses its number.
struct Flawed {
  std::string reason;
};

struct Describe {};     // -> Base
struct OpenSession {};  // -> Id
struct Heartbeat {      // -> Done
  std::string session;
};
struct FinishSession {  // -> Done
  std::string session;
};

struct NewAdapter {
  std::string base_model;  // Empty for the one that is served.
  LoraShape shape;
  std::optional<int64_t> seed;
};
struct SavedAdapter {
  std::string path;
  bool with_optimizer = false;
};
// -> Future of an Id, which is SESSION:train:NUMBER.
struct OpenModel {
  std::string session;
  int64_t number = 0;
  std::variant<NewAdapter, SavedAdapter, Flawed> from;
};

struct DescribeModel {  // -> Base
  std::string model;
};

struct Pass {
  std::vector<Datum> data;
  std::string loss;  // A name of TokenLoss::Kind.
  std::map<std::string, double> config;
  bool backward = true;
};
struct Save {
  SaveKind kind = SaveKind::weights;
  std::string name;
  bool overwrites = false;
  std::optional<int64_t>
      sampler_number;  // In place of a name: the weights go to a new sampler of the session.
};
// -> Future of Scores, Updated or Saved. A model's requests run in the order of their numbers, from 1.
struct UseModel {
  std::string model;
  int64_t number = 0;
  std::variant<Pass, AdamStep, Save, Flawed> what;
  // The passes that already wait right behind this one are the rest of its call. All of them run, or none.
  bool completes_call = false;
};

struct OpenSampler {  // -> Id
  std::string session;
  int64_t number = 0;
  std::string path;  // Empty for the base model.
  std::string base_model;
};
struct DescribeSampler {  // -> Base
  std::string sampler;
};

struct Prompt {
  std::vector<int64_t> tokens;
  int64_t samples = 1;
  std::optional<int64_t> max_tokens;
  std::optional<int64_t> seed;
  SamplingRule rule;
  bool stops_at_end_of_text = true;
  std::vector<int64_t> stop_ids;
  std::vector<std::string> stop_texts;
  bool scores_prompt = false;
  std::optional<int64_t> scores_last;  // Only so many of its last tokens.
};
struct Sample {  // -> Future of Samples
  std::string sampler;
  int64_t number = 0;
  std::variant<Prompt, Flawed> what;
};

struct Await {  // -> Outcome
  std::string future;
  std::chrono::milliseconds wait{0};
};

struct FindFiles {  // -> Files
  std::string path;
};
struct ListSaves {    // -> Saves
  std::string model;  // Empty for all that the caller owns.
};
struct DeleteSave {  // -> Done
  std::string path;
};

struct Survey {};  // -> Overview

}  // namespace request

using Request =
    std::variant<request::Describe, request::OpenSession, request::Heartbeat, request::FinishSession,
                 request::OpenModel, request::DescribeModel, request::UseModel, request::OpenSampler,
                 request::DescribeSampler, request::Sample, request::Await, request::FindFiles,
                 request::ListSaves, request::DeleteSave, request::Survey>;

namespace reply {

struct Refusal {
  enum class Cause {
    bad_request,
    not_found,  // Another owner's things get the same answer.
    gone,       // It ended with its session or with an earlier run of the service, or has been forgotten.
    busy,       // A limit on pending work. The request has not used its number, and may be sent again.
    failure,    // The service's own.
  };

  Cause cause = Cause::bad_request;
  std::string message;
};

struct Done {};
struct Id {
  std::string id;
};
struct Future {
  std::string id;
};

struct Base {
  std::string name;       // As the operator gave it.
  std::string tokenizer;  // A hub name or an absolute folder.
  int64_t vocabulary = 0;
  int64_t max_length = 0;
  int64_t max_rank = 0;
  std::optional<LoraShape> adapter;  // Of the model or sampler that was asked about.
};

struct Scores {
  std::vector<std::vector<float>> log_probabilities;  // By datum and position.
  double loss = 0;                                    // The sum over all of them.
};
struct Updated {
  double gradient_norm = 0;  // Before clipping.
};
struct Saved {
  std::string path;  // tinker://MODEL/KIND/NAME, or empty for a new sampler.
  std::string sampler;
};
struct Samples {
  std::vector<Completion> sequences;
  std::vector<float> prompt_log_probabilities;  // If asked for: one for each token, NaN where there is none.
};
using Result = std::variant<Refusal, Id, Scores, Updated, Saved, Samples>;

struct Outcome {
  std::shared_ptr<const Result> result;  // Null if it has not come within the wait.
};

// A save that is overwritten gets new files, so one that is open stays whole.
struct Files {
  std::map<std::string, std::filesystem::path> by_name;
};

struct SaveInfo {
  std::string path;
  SaveKind kind = SaveKind::weights;
  LoraShape shape;
  int64_t updates = 0;
  int64_t bytes = 0;
  double time = 0;  // In seconds since 1970.
};
struct Saves {
  std::vector<SaveInfo> saves;  // The oldest first.
};

struct RanksInfo {
  std::string state;  // loading, ready or restarting.
  std::string problem;
  std::vector<int64_t> processes;
  int64_t restarts = 0;
  int64_t device_bytes = 0;  // All that the first rank has allocated there.
  int64_t passes = 0;
  int64_t shared_passes = 0;  // With the rows of more than one adapter.
  int64_t adapters_on_device = 0;
  int64_t adapters_on_host = 0;
  int64_t adapters_on_disk = 0;
};
struct ModelInfo {
  std::string id;
  int64_t rank = 0;
  int64_t updates = 0;
  int64_t pending_requests = 0;
  std::optional<double> loss;  // Per token, of the passes before its last update.
  std::string problem;         // Why it has failed for good.
};
struct ClientInfo {
  std::string session;
  std::string owner;
  int64_t pending_requests = 0;
  int64_t pending_tokens = 0;
  int64_t trained_tokens = 0;  // Forward-only passes count too.
  int64_t sampled_tokens = 0;
  double tokens_per_second = 0;  // Both kinds, over the last ten seconds.
  int64_t samplers = 0;
  std::vector<ModelInfo> models;
};
// The operator sees every client, and any other owner its own.
struct Overview {
  Base base;
  RanksInfo ranks;
  int64_t trained_tokens = 0;  // Since the service started, of ended sessions too.
  int64_t sampled_tokens = 0;
  std::vector<ClientInfo> clients;
};

}  // namespace reply

using Reply = std::variant<reply::Refusal, reply::Done, reply::Id, reply::Future, reply::Base, reply::Outcome,
                           reply::Files, reply::Saves, reply::Overview>;

// The owner of the calls on the service's local socket.
constexpr const char* operator_owner = "local";
constexpr const char* curve_owner_prefix = "curve:";

struct Call {
  // operator_owner, "curve:" and the name of a TCP client's key, or "tinker:" and a digest of an API key.
  std::string owner;
  Request request;
  std::function<void(Reply)> answer;  // It is called once, on any thread, and must not block.
};

using CallAddress = Address<Call>;

}  // namespace troupe::steps
