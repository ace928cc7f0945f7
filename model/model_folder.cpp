#include "model/model_folder.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <regex>

#include "core/file.hpp"
#include "io/input_file.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/tokenizer_edits.hpp"
#include "model/families.hpp"
#include "model/rope_config.hpp"
#include "model/starting_weights.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr const char* generation_config_name = "generation_config.json";

// The tokens that ended a text before still do.
void write_generation_config(const Companions& companions, const fs::path& folder) {
  const fs::path source = companions.generation_settings / generation_config_name;
  if (!fs::exists(source)) return;
  if (companions.special_ids.empty())
    return write_file(folder / generation_config_name, read_input_file(source));
  const ModelConfig original = ModelConfig::read(source);
  Json json = original.with(companions.special_ids).json();
  std::vector<int64_t> ends = original.integers("eos_token_id");
  if (const auto end = companions.special_ids.find("eos_token_id"); end != companions.special_ids.end()) {
    if (std::ranges::count(ends, end->second) == 0) ends.insert(ends.begin(), end->second);
    json["eos_token_id"] = ends;
  }
  write_json(folder / generation_config_name, json);
}

std::vector<TensorInfo> tensors_in(DType dtype, const Parameters& parameters) {
  std::vector<TensorInfo> tensors = parameters.tensors();
  for (TensorInfo& tensor : tensors) tensor.dtype = dtype;
  return tensors;
}

}  // namespace

void create_random_model(const ModelConfig& config, uint64_t seed, const fs::path& folder) {
  const Parameters parameters = parameters_of(make_model(config));
  const double deviation = config.number("initializer_range", 0.02);
  write_json(folder / "config.json", config.json());
  TensorFiles::create(folder, parameters.tensors());
  const TensorFiles files(folder, TensorFiles::Access::write);
  for (const Parameter& parameter : parameters.all) {
    for (const Piece& piece : parameter.pieces) {
      std::vector<float> values(piece.box.size());
      const View view = View::vector(values.data(), DType::f32, piece.box.size());
      draw_weights(parameter.role, piece.tensor, piece.box, deviation, static_cast<int64_t>(seed), view);
      files.write(piece.tensor.name, piece.box, view);
    }
  }
}

std::map<std::string, int32_t> changed_special_ids(const fs::path& model, const fs::path& edited) {
  if (edited == model || !fs::exists(model / "tokenizer.json")) return {};
  const std::map<std::string, std::string> before = Tokenizer(model).special_tokens();
  const Tokenizer tokenizer(edited);
  std::map<std::string, int32_t> ids;
  for (const auto& [name, text] : tokenizer.special_tokens()) {
    const bool is_new = !before.contains(name) || before.at(name) != text;
    const std::optional<int32_t> id = tokenizer.id_of(text);
    if (is_new && id && (name == "eos_token" || name == "pad_token")) ids[name + "_id"] = *id;
  }
  return ids;
}

void prepare_export(const Companions& companions, const ModelConfig& config, const Parameters& parameters,
                    DType dtype, const fs::path& folder) {
  const Family& family = family_of(config);
  Json json = config.with(Json(companions.special_ids)).json();
  json["architectures"] = Json::array({family.architectures[0]});
  json["dtype"] = json["torch_dtype"] = name_of(dtype);
  if (family.has_rope) spell_rope_both_ways(config, json);
  write_json(folder / "config.json", json);
  copy_tokenizer_files(companions.tokenizer, folder);
  write_generation_config(companions, folder);
  TensorFiles::create(folder, tensors_in(dtype, parameters));
}

void prepare_adapter_export(const Companions& companions, const ModelConfig& config,
                            const PeftAdapter& adapter, const Parameters& parameters, DType dtype,
                            const fs::path& folder) {
  write_json(folder / adapter_config_name, adapter.config.json());
  if (row_needs_of(config).classes > 0)
    write_json(folder / adapter_labels_name, {{"id2label", config.section("id2label").json()}});
  copy_tokenizer_files(companions.tokenizer, folder);
  TensorFiles::create_adapter(folder, tensors_in(dtype, parameters));
}

bool is_model_file(const std::string& name) {
  static const std::regex weights(
      R"((pytorch_|adapter_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?)");
  return std::regex_match(name, weights) || name == "config.json" || name == adapter_config_name ||
         name == adapter_labels_name || name == generation_config_name || is_tokenizer_file(name);
}

}  // namespace troupe
