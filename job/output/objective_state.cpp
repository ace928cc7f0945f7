#include "job/output/objective_state.hpp"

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

// KTO's mismatched rows depend on the global batch.
std::string rows_key(const Manifest& run, bool held_out) {
  const std::string& objective = run.settings.at("objective");
  const Json key{objective, objective == "kto" ? run.global_batch : 0,
                 held_out ? Json(held_out_fingerprint(run).value_or("")) : Json(run.data)};
  return checksum_text(checksum_of_text(key.dump()));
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

ObjectiveState::Pending pending_in(const Json& json) {
  ObjectiveState::Pending pending{{{json.at("step")}, json.at("sampled_after"), json.at("rows")}};
  for (const Json& completion : json.at("completions"))
    pending.generation.completions.push_back(
        {completion.at("ids"), completion.at("logprobs"), completion.at("is_cut")});
  if (!json.contains("scores")) return pending;
  const Json& scores = json["scores"];
  pending.scored = {pending.generation.id, scores.at("advantages"), scores.at("metrics")};
  pending.rewards = numbers_in<double>(scores.at("rewards"));
  scores.at("details").get_to(pending.details);
  return pending;
}

}  // namespace

std::optional<ObjectiveState> ObjectiveState::read(const std::filesystem::path& checkpoint,
                                                   const Manifest& run) {
  if (!is_file(checkpoint / file_name)) return std::nullopt;
  const Json file = Json::parse(read_file(checkpoint / file_name), nullptr, false);
  if (!file.contains("state") || !file.contains("checksum") ||
      file["checksum"] != checksum_text(checksum_of_text(file["state"].dump())))
    return std::nullopt;
  const Json& json = file["state"];
  ObjectiveState state;
  if (json.at("held_out_rows") == rows_key(run, true))
    state.references.held_out = numbers_in<float>(json.at("held_out_references"));
  if (json.at("rows") != rows_key(run, false)) return state;
  state.references.training = numbers_in<float>(json.at("references"));
  for (const Json& generation : json.at("generations"))
    state.generations[{generation.at("step")}] = pending_in(generation);
  return state;
}

void ObjectiveState::write(const std::filesystem::path& checkpoint, const Manifest& run) const {
  Json state{{"rows", rows_key(run, false)},
             {"held_out_rows", rows_key(run, true)},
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
