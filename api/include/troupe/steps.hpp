// Trains and samples a step at a time on the base model of a running `troupe serve --base_model`.
// docs/embedding.md is the guide, and docs/steps.md has the concepts.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace troupe {
inline namespace v1 {
namespace remote {

// What a blocking call throws, and a future holds, when it fails.
class Error : public std::runtime_error {
 public:
  Error(std::string code, const std::string& message) : std::runtime_error(message), code_(std::move(code)) {}

  // One of docs/protocol.md's, or no_answer, or closed.
  const std::string& code() const { return code_; }

 private:
  std::string code_;
};

// With `= {}`, an app may leave a member out of an initialiser without a warning from its compiler.
// NOLINTBEGIN(readability-redundant-member-init)

// Give either state_dir, or else endpoint and, for tcp://, both keys.
struct Service {
  std::filesystem::path state_dir = {};
  std::string endpoint = {};
  std::filesystem::path server_key = {};  // The service's .key file.
  std::filesystem::path client_key = {};  // Your .key_secret file.
  // How long the service may be silent. A call that it is working on may take any time.
  std::chrono::milliseconds timeout{30'000};
};

struct Base {
  std::string name;
  std::string tokenizer;  // A hub name, or a folder on the service's host.
  int64_t vocabulary = 0;
  int64_t max_length = 0;
  int64_t max_rank = 0;
};

struct AdapterShape {
  int64_t rank = 32;
  bool attention = true;
  bool mlp = true;
  bool head = true;
};

// Position i of `tokens` predicts targets[i].
struct Datum {
  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;
  std::vector<float> weights = {};     // For cross_entropy. Empty means all 1.
  std::vector<float> advantages = {};  // These two are for the other losses.
  std::vector<float> logprobs = {};
};

struct Loss {
  std::string name = "cross_entropy";         // Or importance_sampling, ppo or cispo.
  std::map<std::string, double> config = {};  // clip_low_threshold and clip_high_threshold.
};

struct Scores {
  double loss = 0;                           // The sum over all positions.
  std::vector<std::vector<float>> logprobs;  // By datum and position.
};

// As torch.optim.AdamW.
struct AdamStep {
  double learning_rate = 1e-4;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-12;
  double weight_decay = 0;
  double max_norm = 0;  // Zero turns clipping off.
};

struct Updated {
  double gradient_norm = 0;  // Before clipping.
};

struct Prompt {
  std::vector<int32_t> tokens;
  int64_t samples = 1;
  std::optional<int64_t> max_tokens = {};
  std::optional<int64_t> seed = {};
  double temperature = 1;  // Zero is greedy.
  int64_t top_k = 0;
  double top_p = 1;
  bool stop_at_end_of_text = true;
  std::vector<int32_t> stop_ids = {};
  std::vector<std::string> stop_texts = {};
  bool prompt_logprobs = false;
  std::optional<int64_t> prompt_logprobs_last = {};
  // NOLINTEND(readability-redundant-member-init)
  // Scores only so many of its last tokens.
};

struct Samples {
  struct Sequence {
    std::vector<int32_t> tokens;  // With the stop token, unless it is cut.
    std::vector<float> logprobs;
    bool cut = false;  // It reached its greatest length.
  };

  std::vector<Sequence> sequences;
  std::vector<float> prompt_logprobs;  // If asked for. NaN for a token that was not scored.
};

struct SaveInfo {
  std::string path;
  std::string kind;  // weights, sampler_weights or external_weights.
  AdapterShape adapter;
  int64_t updates = 0;
  int64_t bytes = 0;
  double time = 0;  // In seconds since 1970.
};

// The library's own.
struct Handle;

// Weights that later training does not change. Copies stand for the same sampler.
class Sampler {
 public:
  const std::string& id() const;
  std::future<Samples> sample(const Prompt& prompt) const;

 private:
  friend class Model;
  friend class Session;
  explicit Sampler(std::shared_ptr<Handle> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<Handle> handle_;
};

// A LoRA adapter in training. Its calls return at once, and run in the order in which they were made. One
// that is refused changes nothing, and those after it still run. Copies stand for the same model.
class Model {
 public:
  const std::string& id() const;

  std::future<Scores> forward(const std::vector<Datum>& data, const Loss& loss = {}) const;

  // Adds the gradient of the summed loss to those since the last optim_step. For a loss of your own, use
  // cross_entropy, with minus its derivative by each of forward's logprobs as the weights.
  std::future<Scores> forward_backward(const std::vector<Datum>& data, const Loss& loss = {}) const;

  std::future<Updated> optim_step(const AdamStep& step = {}) const;

  // These give a path for Session's load_model, create_sampler and download_adapter.
  std::future<std::string> save_state(const std::string& name, bool overwrite = false) const;
  std::future<std::string> save_for_sampler(const std::string& name) const;
  std::future<std::string> save_adapter(const std::string& name) const;

  // Has the weights as they are after the calls so far, and ends with the session.
  std::future<Sampler> sampler() const;

 private:
  friend class Session;
  explicit Model(std::shared_ptr<Handle> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<Handle> handle_;
};

// Keeps its models and samplers alive on the service. Any thread may use it and them. Its own members block.
class Session {
 public:
  explicit Session(const Service& service);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // Waits for all futures, unless an exception is under way, and frees the models and samplers. Saves stay.
  ~Session();

  const Base& base() const { return base_; }

  Model create_model(const AdapterShape& shape = {}, std::optional<int64_t> seed = {}) const;
  Model load_model(const std::string& path, bool with_optimizer = true) const;

  // Without a path, of the base model.
  Sampler create_sampler(const std::string& path = {}) const;

  // Oldest first: those of one model, or all of this client's key, from any session.
  std::vector<SaveInfo> saves(const std::string& model_id = {}) const;
  void delete_save(const std::string& path) const;

  // Fills a folder that is new or empty with all the files of one revision of the save, or with none. A fault
  // of this host's disk throws another std::runtime_error.
  void download_adapter(const std::string& path, const std::filesystem::path& folder) const;

 private:
  std::shared_ptr<Handle> handle_;
  Base base_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace remote
}  // namespace v1
}  // namespace troupe
