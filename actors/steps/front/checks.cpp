#include "actors/steps/front/checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.hpp"

namespace troupe::steps::front {
namespace {

constexpr double smallest_epsilon = 1e-30;
// Below this, logits over the temperature could overflow. It counts as zero.
constexpr double smallest_temperature = 1e-6;

// The ranks compute in f32.
void check_at_least(const char* field, double value, double least) {
  if (value >= least && value <= std::numeric_limits<float>::max()) return;
  throw InputError("{} is {}; give a finite number of at least {}", field, value, least);
}

std::vector<int32_t> checked_ids(const std::vector<int64_t>& ids, const char* field, const BaseFacts& base) {
  const int64_t vocabulary = base.description.vocabulary;
  const auto bad = std::ranges::find_if(ids, [&](int64_t id) { return id < 0 || id >= vocabulary; });
  if (bad != ids.end()) {
    throw InputError(
        "position {} of {} has the token id {}, but the vocabulary has {} ids, from 0; use the base model's "
        "tokenizer",
        bad - ids.begin(), field, *bad, vocabulary);
  }
  return {ids.begin(), ids.end()};
}

TokenLoss checked_loss(const request::Pass& pass) {
  using Kind = TokenLoss::Kind;
  static const std::map<std::string, Kind> kinds{{"cross_entropy", Kind::cross_entropy},
                                                 {"importance_sampling", Kind::importance_sampling},
                                                 {"ppo", Kind::ppo},
                                                 {"cispo", Kind::cispo}};
  const auto found = kinds.find(pass.loss);
  if (found == kinds.end()) {
    throw InputError(
        "the loss {} is not supported; use cross_entropy, importance_sampling, ppo or cispo, or compute "
        "weights for cross_entropy from a forward pass",
        shown(pass.loss));
  }
  TokenLoss loss{.kind = found->second};
  const bool clips = loss.kind == Kind::ppo || loss.kind == Kind::cispo;
  for (const auto& [key, value] : pass.config) {
    if (!clips || (key != "clip_low_threshold" && key != "clip_high_threshold")) {
      throw InputError("the config of {} has the key {}, but takes {}; leave it out", pass.loss, shown(key),
                       clips ? "only clip_low_threshold and clip_high_threshold" : "none");
    }
    check_at_least(key.c_str(), value, 0);
    (key == "clip_low_threshold" ? loss.clip_low : loss.clip_high) = value;
  }
  if (loss.clip_low > loss.clip_high) {
    throw InputError(
        "clip_low_threshold {} exceeds clip_high_threshold {}; give the bounds of the ratio, such as 0.8 and "
        "1.2",
        loss.clip_low, loss.clip_high);
  }
  return loss;
}

void check_length(const char* field, size_t length, const Datum& datum) {
  if (length == datum.tokens.size()) return;
  throw InputError("{} has {} values, but the input has {} tokens; give one for each token", field, length,
                   datum.tokens.size());
}

std::vector<float> take_input(Datum& datum, const char* name, const std::string& loss) {
  const auto found = datum.inputs.find(name);
  if (found == datum.inputs.end())
    throw InputError("{} needs the input {}; give it, with a value for each token", loss, name);
  check_length(name, found->second.size(), datum);
  return std::move(datum.inputs.extract(found).mapped());
}

void check_finite(const std::vector<float>& values, const char* field) {
  const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  if (bad == values.end()) return;
  throw InputError("position {} of {} is {}; give finite numbers", bad - values.begin(), field, *bad);
}

ScoredRow checked_row(Datum& datum, const std::string& loss, bool has_ratio, const BaseFacts& base) {
  if (datum.tokens.empty()) throw InputError("the input has no tokens; leave this datum out");
  if (std::ssize(datum.tokens) > base.description.max_length) {
    throw InputError(
        "the input has {} tokens, more than the service's max_length of {}; shorten it, or start the service "
        "with a greater max_length",
        datum.tokens.size(), base.description.max_length);
  }
  check_length("target_tokens", datum.targets.size(), datum);
  const char* const factors = has_ratio ? "advantages" : "weights";
  ScoredRow row{checked_ids(datum.tokens, "the input", base),
                checked_ids(datum.targets, "target_tokens", base), take_input(datum, factors, loss)};
  check_finite(row.advantages, factors);
  if (has_ratio) {
    row.earlier = take_input(datum, "logprobs", loss);
    // Such a token adds nothing, unless its ratio overflows.
    for (size_t i = 0; i < row.earlier.size(); ++i) {
      if (row.advantages[i] == 0) row.earlier[i] = 0;
    }
    check_finite(row.earlier, "logprobs");
  }
  if (!datum.inputs.empty()) {
    throw InputError("{} has no input {}; give only target_tokens{}", loss,
                     shown(datum.inputs.begin()->first),
                     has_ratio ? ", advantages and logprobs" : " and weights");
  }
  return row;
}

SamplingRule checked_rule(SamplingRule rule, const BaseFacts& base) {
  check_at_least("temperature", rule.temperature, 0);
  if (rule.temperature < smallest_temperature) rule.temperature = 0;
  if (std::isnan(rule.top_p) || rule.top_p <= 0 || rule.top_p > 1)
    throw InputError("top_p is {}; give a number above 0 and at most 1", rule.top_p);
  if (rule.top_k < -1) throw InputError("top_k is {}; give a positive number, or -1 for all", rule.top_k);
  if (rule.top_k < 0 || rule.top_k >= base.description.vocabulary) rule.top_k = 0;
  return rule;
}

void check_stops(const request::Prompt& prompt, const BaseFacts& base, const Limits& limits) {
  if (std::ssize(prompt.stop_ids) > limits.stop_ids)
    throw InputError("stop has {} token ids; give at most {}", prompt.stop_ids.size(), limits.stop_ids);
  if (std::ssize(prompt.stop_texts) > limits.stop_texts)
    throw InputError("stop has {} strings; give at most {}", prompt.stop_texts.size(), limits.stop_texts);
  for (const std::string& text : prompt.stop_texts) {
    if (!base.has_tokenizer)
      throw InputError("stop has strings, but the base model has no tokenizer; give token ids instead");
    if (text.empty() || std::ssize(text) > limits.stop_text_bytes)
      throw InputError("a stop string has {} bytes; give 1 to {}", text.size(), limits.stop_text_bytes);
  }
}

int64_t checked_max_tokens(const request::Prompt& prompt, const BaseFacts& base, const Limits& limits) {
  const int64_t length = std::ssize(prompt.tokens);
  const int64_t room = base.description.max_length - length;
  if (length == 0) throw InputError("the prompt has no tokens; give at least one");
  if (room < 1) {
    throw InputError(
        "the prompt has {} tokens, which leaves no room in the service's max_length of {}; shorten it, or "
        "start the service with a greater max_length",
        length, base.description.max_length);
  }
  const int64_t max_tokens = prompt.max_tokens.value_or(room);
  if (max_tokens < 1 || max_tokens > room) {
    throw InputError(
        "max_tokens is {}, and the prompt's {} tokens leave room for {} in the service's max_length of {}; "
        "give 1 to {}",
        max_tokens, length, room, base.description.max_length, room);
  }
  if (prompt.samples < 1 || prompt.samples > limits.samples)
    throw InputError("num_samples is {}; give 1 to {}", prompt.samples, limits.samples);
  if (length + prompt.samples * max_tokens > limits.pending_of_session.tokens) {
    throw InputError(
        "{} samples of {} tokens and the prompt exceed the {} tokens that a session may have pending; lower "
        "num_samples or max_tokens",
        prompt.samples, max_tokens, limits.pending_of_session.tokens);
  }
  return max_tokens;
}

}  // namespace

void check_base_model(const std::string& name, const BaseFacts& base) {
  const auto bare = [](const std::string& text) { return text.substr(0, text.find_last_not_of('/') + 1); };
  if (name.empty()) return;
  for (const std::string& known : {base.description.name, base.description.tokenizer}) {
    if (!known.empty() && bare(name) == bare(known)) return;
  }
  throw InputError("base_model is {}, but this service holds {}; ask for that, or start another service",
                   shown(name), shown(base.description.name));
}

void check_shape(const LoraShape& shape, const BaseFacts& base) {
  if (shape.rank < 1 || shape.rank > base.description.max_rank) {
    throw InputError("rank is {}; give 1 to {}, or start the service with a greater max_lora_rank",
                     shape.rank, base.description.max_rank);
  }
  if (!shape.attention && !shape.mlp && !shape.head) {
    throw InputError(
        "the adapter would train nothing; turn on the attention, the MLP or the head (train_attn, train_mlp, "
        "train_unembed)");
  }
}

void check_update(const AdamStep& step) {
  check_at_least("learning_rate", step.learning_rate, 0);
  for (const auto& [field, value] : {std::pair{"beta1", step.beta1}, {"beta2", step.beta2}}) {
    check_at_least(field, value, 0);
    if (value >= 1 || static_cast<float>(value) == 1)
      throw InputError("{} is {}; give a number that is below 1 in float32", field, value);
  }
  check_at_least("eps", step.epsilon, smallest_epsilon);
  check_at_least("weight_decay", step.weight_decay, 0);
  check_at_least("grad_clip_norm", step.max_norm, 0);
}

void check_save(const request::Save& save, const Limits& limits) {
  if (!save.sampler_number) return check_save_name(save.name, limits);
  if (!save.name.empty()) throw InputError("the save has both a name and a sampler's number; give one");
}

work::Score checked_pass(request::Pass pass, const BaseFacts& base, const Limits& limits) {
  const TokenLoss loss = checked_loss(pass);
  if (pass.data.empty() || std::ssize(pass.data) > limits.datums)
    throw InputError("the request has {} datums; give 1 to {}", pass.data.size(), limits.datums);
  auto rows = std::make_shared<std::vector<ScoredRow>>();
  rows->reserve(pass.data.size());
  for (Datum& datum : pass.data) {
    try {
      rows->push_back(checked_row(datum, pass.loss, loss.kind != TokenLoss::Kind::cross_entropy, base));
    } catch (const InputError& error) {
      throw InputError("datum {}: {}", rows->size(), error.what());
    }
  }
  return {std::move(rows), loss, pass.backward};
}

message::Draw checked_prompt(int64_t number, request::Prompt prompt, const BaseFacts& base,
                             const Limits& limits) {
  check_stops(prompt, base, limits);
  message::Draw draw{number,
                     {.prompt = checked_ids(prompt.tokens, "the prompt", base),
                      .samples = prompt.samples,
                      .max_tokens = checked_max_tokens(prompt, base, limits),
                      .seed = prompt.seed ? *prompt.seed : random_seed(),
                      .rule = checked_rule(prompt.rule, base),
                      .stop_ids = checked_ids(prompt.stop_ids, "stop", base),
                      .stop_texts = std::move(prompt.stop_texts)}};
  if (prompt.stops_at_end_of_text)
    draw.sample.stop_ids.insert(draw.sample.stop_ids.end(), base.stop_ids.begin(), base.stop_ids.end());
  if (prompt.scores_last && (!prompt.scores_prompt || *prompt.scores_last < 1)) {
    throw InputError("prompt_logprobs_last_n is {}; give 1 or more, and ask for the prompt's logprobs too",
                     *prompt.scores_last);
  }
  const int64_t predicted = std::ssize(prompt.tokens) - 1;
  if (prompt.scores_prompt) draw.scored = std::min(prompt.scores_last.value_or(predicted), predicted);
  return draw;
}

}  // namespace troupe::steps::front
