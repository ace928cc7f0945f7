#include "api/tinker/responses.hpp"

#include <fmt/chrono.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "api/tinker/protobuf_bodies.hpp"
#include "core/overloaded.hpp"

namespace troupe::tinker {
namespace {

namespace reply = steps::reply;
using Cause = reply::Refusal::Cause;

// The desk takes fewer, and refuses more through their future.
constexpr int64_t most_sequence_ids = 4096;

// A message may quote bytes of a request that are not UTF-8.
Response json_response(const nlohmann::json& json, int status = 200) {
  return {status, json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace), "application/json"};
}

Response one_field(const char* name, const std::string& value, int status = 200) {
  nlohmann::json json;
  json[name] = value;
  return json_response(json, status);
}

std::string iso_time(double seconds) {
  return fmt::format("{:%Y-%m-%dT%H:%M:%S}Z", fmt::gmtime(static_cast<std::time_t>(seconds)));
}

// A sampling client loads its tokenizer by this name, and drops the last part of one with two slashes.
std::string model_name(const reply::Base& base) {
  if (!base.tokenizer.starts_with('/')) return base.name;
  return std::ranges::count(base.tokenizer, '/') == 2 ? base.tokenizer + "/" : base.tokenizer;
}

Response result_response(const reply::Result& result) {
  constexpr const char* protobuf = "application/x-protobuf";
  return std::visit(
      Overloaded{
          [](const reply::Refusal& refusal) {
            const bool is_ours = refusal.cause == Cause::failure || refusal.cause == Cause::busy;
            return json_response({{"error", refusal.message}, {"category", is_ours ? "server" : "user"}});
          },
          [](const reply::Id& model) { return one_field("model_id", model.id); },
          [&](const reply::Scores& scores) {
            return Response{200, scores_body(scores), protobuf};
          },
          [&](const reply::Samples& samples) {
            return Response{200, samples_body(samples), protobuf};
          },
          [](const reply::Updated& updated) {
            nlohmann::json json = nlohmann::json::object();
            if (std::isfinite(updated.gradient_norm)) json["metrics"]["grad_norm"] = updated.gradient_norm;
            return json_response(json);
          },
          [](const reply::Saved& saved) {
            return saved.path.empty() ? one_field("sampling_session_id", saved.sampler)
                                      : one_field("path", saved.path);
          }},
      result);
}

Response outcome_response(const steps::Reply& answer) {
  const auto& result = std::get<reply::Outcome>(answer).result;
  return result ? result_response(*result) : one_field("queue_state", "active", 408);
}

Response capabilities_response(const steps::Reply& answer) {
  const auto& base = std::get<reply::Base>(answer);
  nlohmann::json json;
  json["supported_models"].push_back({{"model_name", model_name(base)},
                                      {"max_context_length", base.max_length},
                                      {"trainable", true},
                                      {"sampleable", true}});
  return json_response(json);
}

Wording id_wording(const char* name) {
  return [name](const steps::Reply& answer) { return one_field(name, std::get<reply::Id>(answer).id); };
}

Wording model_wording(const std::string& model) {
  return [model](const steps::Reply& answer) {
    const auto& base = std::get<reply::Base>(answer);
    nlohmann::json json{{"model_id", model}, {"model_name", model_name(base)}, {"is_lora", true}};
    json["model_data"] = {{"model_name", model_name(base)}, {"tokenizer_id", base.tokenizer}};
    if (base.adapter) json["lora_rank"] = base.adapter->rank;
    return json_response(json);
  };
}

Wording sampler_wording(const std::string& sampler) {
  return [sampler](const steps::Reply& answer) {
    return json_response(
        {{"sampler_id", sampler}, {"base_model", model_name(std::get<reply::Base>(answer))}});
  };
}

Wording sample_wording(const steps::request::Sample& sample) {
  const auto* prompt = std::get_if<steps::request::Prompt>(&sample.what);
  const int64_t count = prompt != nullptr ? std::min(prompt->samples, most_sequence_ids) : 0;
  return [count](const steps::Reply& answer) {
    const std::string& future = std::get<reply::Future>(answer).id;
    nlohmann::json ids = nlohmann::json::array();
    for (int64_t index = 0; index < count; ++index) ids.push_back(fmt::format("{}:{}", future, index));
    return json_response({{"request_id", future}, {"sample_sequence_ids", std::move(ids)}});
  };
}

Response acknowledgement(const steps::Reply& answer) {
  const auto* future = std::get_if<reply::Future>(&answer);
  return future != nullptr ? one_field("request_id", future->id) : fixed_json("{}");
}

nlohmann::json checkpoint_json(const reply::SaveInfo& save) {
  const char* type = save.kind == steps::SaveKind::weights           ? "training"
                     : save.kind == steps::SaveKind::sampler_weights ? "sampler"
                                                                     : "external";
  const size_t end_of_model = save.path.find('/', std::string_view("tinker://").size());
  return {{"checkpoint_id", save.path.substr(end_of_model + 1)},
          {"checkpoint_type", type},
          {"time", iso_time(save.time)},
          {"tinker_path", save.path},
          {"size_bytes", save.bytes}};
}

}  // namespace

Wording wording_for(const steps::Request& request) {
  namespace asked = steps::request;
  if (std::holds_alternative<asked::Await>(request)) return outcome_response;
  if (std::holds_alternative<asked::Describe>(request)) return capabilities_response;
  if (std::holds_alternative<asked::OpenSession>(request)) return id_wording("session_id");
  if (std::holds_alternative<asked::OpenSampler>(request)) return id_wording("sampling_session_id");
  if (const auto* about = std::get_if<asked::DescribeModel>(&request)) return model_wording(about->model);
  if (const auto* about = std::get_if<asked::DescribeSampler>(&request))
    return sampler_wording(about->sampler);
  if (const auto* sample = std::get_if<asked::Sample>(&request)) return sample_wording(*sample);
  return acknowledgement;
}

Response fixed_json(std::string text) { return {200, std::move(text), "application/json"}; }

Response error_response(int status, const std::string& detail) {
  Response response = one_field("detail", detail, status);
  if (status == 429) response.headers["Retry-After"] = "1";
  return response;
}

Response refusal_response(const reply::Refusal& refusal) {
  switch (refusal.cause) {
    case Cause::bad_request: return error_response(400, refusal.message);
    case Cause::not_found: return error_response(404, refusal.message);
    case Cause::gone: return error_response(410, refusal.message);
    case Cause::busy: return error_response(429, refusal.message);
    case Cause::failure: break;
  }
  return error_response(failure_status, refusal.message);
}

Response checkpoints_response(const reply::Saves& saves, int64_t offset, int64_t limit) {
  const int64_t total = std::ssize(saves.saves);
  nlohmann::json json;
  json["cursor"] = {{"offset", offset}, {"limit", limit}, {"total_count", total}};
  json["checkpoints"] = nlohmann::json::array();
  for (int64_t index = offset; index < std::min(total, offset + limit); ++index)
    json["checkpoints"].push_back(checkpoint_json(saves.saves[total - 1 - index]));
  return json_response(json);
}

Response weights_info_response(const reply::Base& base, const LoraShape& shape) {
  return json_response({{"base_model", model_name(base)},
                        {"is_lora", true},
                        {"lora_rank", shape.rank},
                        {"train_attn", shape.attention},
                        {"train_mlp", shape.mlp},
                        {"train_unembed", shape.head}});
}

Response training_run_response(const std::string& model, const std::string& owner, const reply::Base& base,
                               const reply::Saves& saves, int64_t now) {
  nlohmann::json json{{"training_run_id", model},
                      {"base_model", model_name(base)},
                      {"model_owner", owner},
                      {"is_lora", true}};
  json["last_request_time"] =
      iso_time(saves.saves.empty() ? static_cast<double>(now) : saves.saves.back().time);
  if (base.adapter) json["lora_rank"] = base.adapter->rank;
  for (const reply::SaveInfo& save : saves.saves) {
    json["lora_rank"] = save.shape.rank;
    if (save.kind == steps::SaveKind::weights) json["last_checkpoint"] = checkpoint_json(save);
    if (save.kind == steps::SaveKind::sampler_weights)
      json["last_sampler_checkpoint"] = checkpoint_json(save);
  }
  return json_response(json);
}

Response links_response(const reply::Files& files, const std::string& folder_url, int64_t expires) {
  nlohmann::json json{{"expires", iso_time(static_cast<double>(expires))},
                      {"urls", nlohmann::json::object()}};
  for (const auto& [name, path] : files.by_name) json["urls"][name] = folder_url + name;
  return json_response(json);
}

}  // namespace troupe::tinker
