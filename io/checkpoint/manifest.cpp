#include "io/checkpoint/manifest.hpp"

#include <limits>
#include <nlohmann/json.hpp>

#include "core/file.hpp"
#include "io/checksum.hpp"
#include "io/json_file.hpp"

namespace troupe {
namespace {

// A manifest grows with the ranks, and in format 1 with the steps logged, and no run may outgrow its own
// reader.
constexpr JsonLimits manifest_limits{.bytes = int64_t{1} << 30, .values = 100'000'000};

// Keeps the bytes of a box within 64 bits.
constexpr int64_t largest_extent = 1 << 30;

std::string checksum_in(Json json) {
  json.erase("checksum");
  const std::string text = json.dump();
  return checksum_text(checksum_of_text(text));
}

int64_t count_in(const Json& number, const char* what,
                 int64_t largest = std::numeric_limits<int64_t>::max()) {
  if (!number.is_number_unsigned() || number.get<uint64_t>() > static_cast<uint64_t>(largest))
    throw InputError("{} is not a whole number from 0 to {}", what, largest);
  return number.get<int64_t>();
}

Range range_in(const Json& pair) {
  const int64_t end = count_in(pair.at(1), "the end of a piece", largest_extent);
  return {count_in(pair.at(0), "the start of a piece", end), end};
}

Manifest decode(const Json& json) {
  const Json& cursor = json.at("cursor");
  const Json& updates = json.at("updates");
  Manifest manifest{.data = json.at("data"),
                    .global_batch = count_in(json.at("global_batch"), "global_batch"),
                    .drop_last = json.value("drop_last", false),
                    .dynamic_loss_scale = updates.at("dynamic_loss_scale"),
                    .dtype = json.value("dtype", ""),
                    .cursor = {count_in(json.at("step"), "step"), count_in(cursor.at("epoch"), "epoch"),
                               count_in(cursor.at("rows"), "rows")},
                    .updates = {updates.at("count"), updates.at("loss_scale"),
                                updates.at("overflows_forgiven"), updates.at("clean_steps")},
                    .history = json.at("history").dump(),
                    .only_model = json.at("only_model")};
  if (json.at("format_version") == 1) {
    manifest.lineage = {Manifest::format_1_run};
  } else {
    json.at("lineage").get_to(manifest.lineage);
    json.at("settings").get_to(manifest.settings);
    json.at("inputs").get_to(manifest.inputs);
    if (manifest.lineage.empty()) throw InputError("it names no run");
  }
  for (const Json& tensor : json.at("tensors")) {
    const std::string name = tensor.at("name");
    manifest.shapes[name] = tensor.at("shape").get<std::vector<int64_t>>();
    for (const Json& piece : tensor.at("pieces")) {
      manifest.pieces.push_back({piece.at("state"),
                                 name,
                                 {range_in(piece.at("rows")), range_in(piece.at("columns"))},
                                 std::stoull(piece.at("checksum").get<std::string>(), nullptr, 16),
                                 count_in(piece.at("writer"), "the writer of a piece")});
    }
  }
  return manifest;
}

}  // namespace

Manifest Manifest::read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / file_name;
  const Json json = read_json_object(file, manifest_limits);
  if (json.value("checksum", Json()) != checksum_in(json))
    throw InputError("{} is damaged: its checksum is wrong", file.string());
  if (const Json version = json.value("format_version", Json()); version != 1 && version != format_version) {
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
               {"lineage", lineage},
               {"settings", settings},
               {"inputs", inputs},
               {"data", data},
               {"global_batch", global_batch},
               {"drop_last", drop_last},
               {"dtype", dtype},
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
