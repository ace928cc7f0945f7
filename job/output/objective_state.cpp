#include "job/output/objective_state.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/file.hpp"
#include "io/checksum.hpp"
#include "io/json_file.hpp"
#include "job/output/resumption.hpp"

namespace troupe {
namespace {

// JSON has null for NaN.
template <class Number>
std::vector<Number> numbers_in(const Json& list) {
  std::vector<Number> numbers;
  numbers.reserve(list.size());
  for (const Json& item : list) numbers.push_back(item.is_null() ? Number{NAN} : item.get<Number>());
  return numbers;
}

std::string fingerprint_with(const Manifest& run, Json facts, std::initializer_list<const char*> settings) {
  for (const char* name : settings) facts.push_back(run.settings.at(name));
  return checksum_text(checksum_of_text(facts.dump()));
}

// What each part of the state holds for. KTO's mismatched rows depend on the global batch.
Json fingerprints_of(const Manifest& run) {
  const Json batch = run.settings.at("objective") == "kto" ? run.global_batch : 0;
  const auto of_references = [&](const Json& rows) {
    return fingerprint_with(run, Json::array({rows, batch, run.dtype, model_fingerprints(run)}),
                            {"objective"});
  };
  return {{"references", of_references(run.data)},
          {"held_out_references", of_references(held_out_fingerprint(run).value_or(""))},
          {"generations",
           fingerprint_with(run, Json::array({run.data}),
                            {"max_length", "max_completion_length", "temperature", "top_k", "top_p"})},
          {"scores", fingerprint_with(run, Json::array(),
                                      {"reward_funcs", "reward_model_name_or_path", "reward_weights",
                                       "scale_rewards", "log_completions"})}};
}

Json json_of(const ObjectiveState::Pending& pending) {
  const control::Generation& generation = pending.generation;
  Json json{
      {"step", generation.id.step}, {"sampled_after", generation.sampled_after}, {"rows", generation.rows}};
  for (const auto& [ids, log_probabilities, is_cut] : generation.completions)
    json["completions"].push_back({{"ids", ids}, {"logprobs", log_probabilities}, {"is_cut", is_cut}});
  if (pending.scored) {
    json["scores"] = {{"rewards", pending.rewards},
                      {"advantages", pending.scored->advantages},
                      {"metrics", pending.scored->metrics},
                      {"details", pending.details}};
  }
  return json;
}

// The supervisor indexes by these, and whoever forges a checkpoint can also give it the right checksums.
bool fits_together(const ObjectiveState::Pending& pending, int64_t rows_in_store) {
  const control::Generation& generation = pending.generation;
  const size_t count = generation.completions.size();
  const auto is_row = [&](int64_t row) { return row >= 0 && row < rows_in_store; };
  const auto has_ids = [](const Completion& completion) {
    return std::ranges::all_of(completion.ids, [](int32_t id) { return id >= 0; });
  };
  const auto is_object = [](const std::string& text) { return parse_json_or_null(text).is_object(); };
  if (count == 0 || generation.rows.empty() || count % generation.rows.size() != 0 ||
      !std::ranges::all_of(generation.rows, is_row) || !std::ranges::all_of(generation.completions, has_ids))
    return false;
  return !pending.scored || (pending.scored->advantages.size() == count && pending.rewards.size() == count &&
                             (pending.details.empty() || pending.details.size() == count) &&
                             std::ranges::all_of(pending.details, is_object));
}

ObjectiveState::Pending pending_in(const Json& json, bool keeps_scores) {
  ObjectiveState::Pending pending{{{json.at("step")}, json.at("sampled_after"), json.at("rows")}};
  for (const Json& completion : json.at("completions"))
    pending.generation.completions.push_back(
        {completion.at("ids"), completion.at("logprobs"), completion.at("is_cut")});
  if (!keeps_scores || !json.contains("scores")) return pending;
  const Json& scores = json["scores"];
  pending.scored = {pending.generation.id, scores.at("advantages"), scores.at("metrics")};
  pending.rewards = numbers_in<double>(scores.at("rewards"));
  scores.at("details").get_to(pending.details);
  return pending;
}

std::optional<ObjectiveState> state_in(const Json& json, const Manifest& run) {
  ObjectiveState state;
  const auto holds = [&, now = fingerprints_of(run)](const char* part) {
    return json.at("fingerprints").at(part) == now[part];
  };
  if (holds("references")) state.references.training = numbers_in<float>(json.at("references"));
  if (holds("held_out_references"))
    state.references.held_out = numbers_in<float>(json.at("held_out_references"));
  for (const Json& generation : json.at("generations")) {
    if (!holds("generations")) break;
    ObjectiveState::Pending pending = pending_in(generation, holds("scores"));
    if (!fits_together(pending, std::stoll(run.data.at("rows")))) return std::nullopt;
    state.generations[{generation.at("step")}] = std::move(pending);
  }
  return state;
}

}  // namespace

std::optional<ObjectiveState> ObjectiveState::read(const std::filesystem::path& checkpoint,
                                                   const Manifest& run) {
  if (!is_file(checkpoint / file_name)) return std::nullopt;
  // It grows with the rows, and no run may outgrow its own reader.
  const Json file = parse_json_or_null(read_file(checkpoint / file_name), {.values = INT64_MAX});
  if (!file.contains("state") || !file.contains("checksum") ||
      file["checksum"] != checksum_text(checksum_of_text(file["state"].dump())))
    return std::nullopt;
  try {
    return state_in(file["state"], run);
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

void ObjectiveState::write(const std::filesystem::path& checkpoint, const Manifest& run) const {
  Json state{{"fingerprints", fingerprints_of(run)},
             {"references", references.training},
             {"held_out_references", references.held_out},
             {"generations", Json::array()}};
  for (const auto& [id, pending] : generations) {
    if (!id.held_out) state["generations"].push_back(json_of(pending));
  }
  const std::string text = state.dump();
  write_file(checkpoint / file_name,
             fmt::format(R"({{"checksum":"{}","state":{}}})", checksum_text(checksum_of_text(text)), text));
}

}  // namespace troupe
