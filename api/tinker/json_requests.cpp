#include "api/tinker/json_requests.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/json_file.hpp"

namespace troupe::tinker {
namespace {

namespace request = steps::request;

constexpr JsonLimits body_limits{.bytes = steps::largest_request, .depth = 32, .values = 1 << 21};
constexpr size_t longest_text = 4096;
// The SDK gives a poll 45 s, and polls again without a pause.
constexpr std::chrono::seconds poll_time{30};

nlohmann::json parse_body(std::string_view body) {
  if (const std::optional<std::string> excess = json_excess(body, body_limits))
    throw InputError("the body {}", *excess);
  nlohmann::json json = nlohmann::json::parse(body, nullptr, false);
  if (json.is_discarded()) throw InputError("the body is not valid JSON");
  return json;
}

// A value in a request, or its absence. Every method throws InputError that names it.
class Field {
 public:
  Field(const nlohmann::json* value, std::string name) : value_(value), name_(std::move(name)) {}

  Field operator[](const char* name) const {
    if (is_given()) require(value_->is_object(), "an object");
    const bool is_there = is_given() && value_->contains(name);
    return {is_there ? &value_->at(name) : nullptr, name_.empty() ? name : name_ + "." + name};
  }

  bool is_given() const { return value_ != nullptr && !value_->is_null(); }
  bool is_text() const { return is_given() && value_->is_string(); }

  // Whether it asks for anything, which zero and an empty list do not.
  bool is_set() const { return is_given() && *value_ != 0 && !value_->empty(); }

  std::string text() const {
    require(is_text(), "a string");
    const auto& text = value_->get_ref<const std::string&>();
    if (text.size() > longest_text)
      throw InputError("{} has {} bytes, and the limit is {}", name_, text.size(), longest_text);
    return text;
  }
  std::string text_or(const char* absent) const { return is_given() ? text() : absent; }

  int64_t integer() const {
    require(is_given() && holds_integer(*value_), "a whole number of 64 bits");
    return value_->get<int64_t>();
  }
  std::optional<int64_t> optional_integer() const {
    return is_given() ? std::optional(integer()) : std::nullopt;
  }

  // Its 64 bits may be unsigned.
  std::optional<int64_t> seed() const {
    return is_given() && value_->is_number_unsigned() ? value_->get<int64_t>() : optional_integer();
  }

  // Null is refused, since that is how a NaN or an infinity arrives.
  double number_or(double absent) const {
    if (value_ == nullptr) return absent;
    require(value_->is_number(), "a finite number");
    return value_->get<double>();
  }

  bool truth_or(bool absent) const {
    if (!is_given()) return absent;
    require(value_->is_boolean(), "true or false");
    return value_->get<bool>();
  }

  size_t size() const {
    require(is_given() && value_->is_array(), "a list");
    return value_->size();
  }
  Field item(size_t index) const { return {&value_->at(index), fmt::format("{}[{}]", name_, index)}; }

  void append_integers(std::vector<int64_t>& values) const {
    for (size_t index = 0, count = size(); index < count; ++index) {
      const nlohmann::json& value = (*value_)[index];
      values.push_back(holds_integer(value) ? value.get<int64_t>() : item(index).integer());
    }
  }

 private:
  void require(bool holds, const char* kind) const {
    if (!holds) throw InputError("{} must be {}", name_.empty() ? "the body" : name_, kind);
  }

  const nlohmann::json* value_;
  std::string name_;
};

// Fills the part of a request that may be Flawed.
template <class Variant, class Value>
void read_or_flaw(Variant& part, Value (*read)(const Field&), const Field& body) {
  try {
    part = read(body);
  } catch (const InputError& error) {
    part = request::Flawed{error.what()};
  }
}

void require_adam(const Field& optimizer) {
  const std::string type = optimizer["type"].text_or("adamw");
  if (type != "adamw")
    throw InputError("the optimizer {} is not supported; use adamw, with AdamParams", type);
}

request::NewAdapter read_new_adapter(const Field& body) {
  require_adam(body["optimizer_config"]);
  const Field lora = body["lora_config"];
  if (!lora.is_given()) throw InputError("only LoRA is trained here; give a lora_config");
  return {body["base_model"].text(),
          {lora["rank"].integer(), lora["train_attn"].truth_or(true), lora["train_mlp"].truth_or(true),
           lora["train_unembed"].truth_or(true)},
          lora["seed"].seed()};
}

request::SavedAdapter read_saved_adapter(const Field& body) {
  require_adam(body["optimizer_config"]);
  return {body["path"].text(), body["optimizer"].truth_or(false)};
}

AdamStep read_adam_step(const Field& body) {
  const Field adam = body["adam_params"];
  require_adam(body["optimizer_params"]);
  if (!adam.is_given()) throw InputError("adam_params is missing; give optim_step an AdamParams");
  const AdamStep usual;
  return {adam["learning_rate"].number_or(usual.learning_rate),
          adam["beta1"].number_or(usual.beta1),
          adam["beta2"].number_or(usual.beta2),
          adam["eps"].number_or(usual.epsilon),
          adam["weight_decay"].number_or(usual.weight_decay),
          adam["grad_clip_norm"].number_or(usual.max_norm)};
}

// The SDK puts a name into URLs unescaped, so that deleting a#b would delete a.
request::Save named_save(steps::SaveKind kind, const Field& body) {
  std::string name = body["path"].text();
  if (name.find_first_of("?#%") != std::string::npos)
    throw InputError("the name {} has ?, # or %, which the SDK cannot put into a URL; choose another", name);
  return {kind, std::move(name), body["overwrite"].truth_or(false)};
}

request::Save read_state_save(const Field& body) { return named_save(steps::SaveKind::weights, body); }

request::Save read_external_save(const Field& body) {
  if (body["age_encryption_recipients"].is_set())
    throw InputError("age_encryption_recipients is not supported; encrypt the files after downloading them");
  return named_save(steps::SaveKind::external_weights, body);
}

request::Save read_sampler_save(const Field& body) {
  const std::string kind = body["kind"].text_or("snapshot");
  if (kind != "snapshot") throw InputError("a sampler of the kind {} is not supported; use snapshot", kind);
  if (body["path"].is_given()) return named_save(steps::SaveKind::sampler_weights, body);
  return {.kind = steps::SaveKind::sampler_weights,
          .sampler_number = body["sampling_session_seq_id"].integer()};
}

void read_stops(const Field& stop, request::Prompt& prompt) {
  prompt.stops_at_end_of_text = !stop.is_given() || stop.is_text() || stop.size() > 0;
  if (!stop.is_given()) return;
  if (stop.is_text()) {
    prompt.stop_texts.push_back(stop.text());
  } else if (stop.size() > 0 && stop.item(0).is_text()) {
    for (size_t index = 0; index < stop.size(); ++index) prompt.stop_texts.push_back(stop.item(index).text());
  } else {
    stop.append_integers(prompt.stop_ids);
  }
}

request::Prompt read_prompt(const Field& body) {
  for (const char* name :
       {"topk_prompt_logprobs", "topk_sample_logprobs", "target_prompt_logprobs", "prompt_alt_tokens_k"}) {
    if (body[name].is_set()) throw InputError("{} is not supported; leave it out", name);
  }
  request::Prompt prompt;
  const Field chunks = body["prompt"]["chunks"];
  for (size_t index = 0; index < chunks.size(); ++index) {
    const Field chunk = chunks.item(index);
    const std::string type = chunk["type"].text_or("encoded_text");
    if (type != "encoded_text") throw InputError("{} chunks are not supported; send only encoded text", type);
    chunk["tokens"].append_integers(prompt.tokens);
  }
  const Field sampling = body["sampling_params"];
  const int64_t top_k = sampling["top_k"].optional_integer().value_or(-1);
  prompt.samples = body["num_samples"].optional_integer().value_or(1);
  prompt.max_tokens = sampling["max_tokens"].optional_integer();
  prompt.seed = sampling["seed"].seed();
  prompt.rule = {sampling["temperature"].number_or(1), top_k == -1 ? 0 : top_k,
                 sampling["top_p"].number_or(1)};
  read_stops(sampling["stop"], prompt);
  prompt.scores_prompt = body["prompt_logprobs"].truth_or(false);
  prompt.scores_last = body["prompt_logprobs_last_n"].optional_integer();
  return prompt;
}

template <auto read>
steps::Request read_opening(const Field& body) {
  request::OpenModel opening{body["session_id"].text(), body["model_seq_id"].integer()};
  read_or_flaw(opening.from, read, body);
  return opening;
}

template <auto read>
steps::Request read_use(const Field& body) {
  request::UseModel use{body["model_id"].text(), body["seq_id"].integer()};
  read_or_flaw(use.what, read, body);
  return use;
}

steps::Request read_sample(const Field& body) {
  request::Sample sample{body["sampling_session_id"].text(), body["seq_id"].integer()};
  read_or_flaw(sample.what, read_prompt, body);
  return sample;
}

steps::Request read_sampler(const Field& body) {
  return request::OpenSampler{body["session_id"].text(), body["sampling_session_seq_id"].integer(),
                              body["model_path"].text_or(""), body["base_model"].text_or("")};
}

const std::map<std::string_view, steps::Request (*)(const Field&)> json_routes{
    {"create_session", [](const Field&) -> steps::Request { return request::OpenSession{}; }},
    {"session_heartbeat",
     [](const Field& body) -> steps::Request { return request::Heartbeat{body["session_id"].text()}; }},
    {"create_model", read_opening<read_new_adapter>},
    {"load_weights", read_opening<read_saved_adapter>},
    {"get_info",
     [](const Field& body) -> steps::Request { return request::DescribeModel{body["model_id"].text()}; }},
    {"optim_step", read_use<read_adam_step>},
    {"save_weights", read_use<read_state_save>},
    {"save_weights_external", read_use<read_external_save>},
    {"save_weights_for_sampler", read_use<read_sampler_save>},
    {"create_sampling_session", read_sampler},
    {"asample", read_sample},
    {"retrieve_future",
     [](const Field& body) -> steps::Request {
       return request::Await{body["request_id"].text(), poll_time};
     }},
};

}  // namespace

std::optional<steps::Request> read_json_request(std::string_view route, std::string_view body) {
  const auto found = json_routes.find(route);
  if (found == json_routes.end()) return std::nullopt;
  const nlohmann::json json = parse_body(body);
  return found->second({&json, ""});
}

std::string read_tinker_path(std::string_view body) {
  const nlohmann::json json = parse_body(body);
  return Field(&json, "")["tinker_path"].text();
}

}  // namespace troupe::tinker
