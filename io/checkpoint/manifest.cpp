#include "io/checkpoint/manifest.hpp"

#include <nlohmann/json.hpp>

#include "core/file.hpp"
#include "io/checksum.hpp"
#include "io/json_file.hpp"

namespace troupe {
namespace {

std::string checksum_in(Json json) {
  json.erase("checksum");
  const std::string text = json.dump();
  return checksum_text(checksum_of(std::as_bytes(std::span(text))));
}

Range range_in(const Json& pair) { return {pair.at(0), pair.at(1)}; }

Manifest decode(const Json& json) {
  const Json& cursor = json.at("cursor");
  const Json& updates = json.at("updates");
  Manifest manifest{.data = json.at("data"),
                    .global_batch = json.at("global_batch"),
                    .drop_last = json.value("drop_last", false),
                    .dynamic_loss_scale = updates.at("dynamic_loss_scale"),
                    .cursor = {json.at("step"), cursor.at("epoch"), cursor.at("rows")},
                    .updates = {updates.at("count"), updates.at("loss_scale"),
                                updates.at("overflows_forgiven"), updates.at("clean_steps")},
                    .history = json.at("history").dump(),
                    .only_model = json.at("only_model")};
  for (const Json& tensor : json.at("tensors")) {
    const std::string name = tensor.at("name");
    manifest.shapes[name] = tensor.at("shape").get<std::vector<int64_t>>();
    for (const Json& piece : tensor.at("pieces")) {
      manifest.pieces.push_back({piece.at("state"),
                                 name,
                                 {range_in(piece.at("rows")), range_in(piece.at("columns"))},
                                 std::stoull(piece.at("checksum").get<std::string>(), nullptr, 16),
                                 piece.at("writer")});
    }
  }
  return manifest;
}

}  // namespace

Manifest Manifest::read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / file_name;
  const Json json = read_json_object(file);
  if (json.value("checksum", Json()) != checksum_in(json))
    throw InputError("{} is damaged: its checksum is wrong", file.string());
  if (json.value("format_version", Json()) != format_version) {
    throw NewerFormat("{} has format version {}, and this troupe reads up to {}; use a newer troupe",
                      file.string(), json.value("format_version", Json()).dump(), format_version);
  }
  try {
    return decode(json);
  } catch (const std::exception& error) {
    throw InputError("{} is damaged: {}", file.string(), error.what());
  }
}

void Manifest::write(const std::filesystem::path& folder) const {
  std::map<std::string, Json> pieces_of;
  for (const auto& [name, shape] : shapes) pieces_of[name] = Json::array();
  for (const auto& [state, tensor, box, checksum, writer] : pieces) {
    pieces_of.at(tensor).push_back({{"state", state},
                                    {"rows", {box.rows.begin, box.rows.end}},
                                    {"columns", {box.cols.begin, box.cols.end}},
                                    {"writer", writer},
                                    {"checksum", checksum_text(checksum)}});
  }
  Json tensors = Json::array();
  for (const auto& [name, shape] : shapes)
    tensors.push_back({{"name", name}, {"shape", shape}, {"pieces", std::move(pieces_of[name])}});
  Json json = {{"format_version", format_version},
               {"step", cursor.step},
               {"only_model", only_model},
               {"data", data},
               {"global_batch", global_batch},
               {"drop_last", drop_last},
               {"cursor", {{"epoch", cursor.epoch}, {"rows", cursor.rows}}},
               {"updates",
                {{"count", updates.updates},
                 {"dynamic_loss_scale", dynamic_loss_scale},
                 {"loss_scale", updates.loss_scale},
                 {"overflows_forgiven", updates.spent_credit},
                 {"clean_steps", updates.clean_steps}}},
               {"history", Json::parse(history)},
               {"tensors", std::move(tensors)}};
  json["checksum"] = checksum_in(json);
  write_file(folder / file_name, json.dump() + "\n");
}

}  // namespace troupe
