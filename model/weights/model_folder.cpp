#include "model/weights/model_folder.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <regex>
#include <set>

#include "core/error.hpp"
#include "core/file.hpp"
#include "io/checksum.hpp"
#include "io/input_file.hpp"
#include "io/tokenizer/tokenizer.hpp"
#include "io/tokenizer/tokenizer_edits.hpp"
#include "io/weights/shard_index.hpp"
#include "io/weights/tensor_names.hpp"
#include "model/families/classifier.hpp"
#include "model/families/families.hpp"
#include "model/families/rope_config.hpp"
#include "model/weights/base_quantisation.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr const char* generation_config_name = "generation_config.json";
constexpr const char* outline_name = "outline.json";
// The folder of the unchanged tensors beside an outline, and the key of their checksum in it.
constexpr const char* unchanged_name = "unchanged";
// A processor's chat_template.json is among the tokenizer's files.
constexpr std::array processor_names{"preprocessor_config.json", "processor_config.json",
                                     "video_preprocessor_config.json"};

// The ids of the end and padding tokens of an edited tokenizer, where those tokens differ from the model's
// own.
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

// Without the file, transformers generates by these keys of config.json. A wrapper's own come before its
// language model's.
ModelConfig generation_config_from(const ModelConfig& model) {
  Json json = Json::object();
  for (const ModelConfig& part : {family_of(model).is_wrapper ? language_config(model) : model, model}) {
    for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
      if (part.has(key)) json[key] = part.json().at(key);
    }
  }
  return {json, model.source()};
}

// The tokens that ended a text before still do.
void add_generation_config(const WeightSources& sources, const ModelConfig& implied,
                           std::vector<int32_t> trained, Companions& companions) {
  companions.changes_generation =
      !sources.adapter.empty() && is_present(sources.adapter / generation_config_name);
  const fs::path source =
      (companions.changes_generation ? sources.adapter : sources.model) / generation_config_name;
  const ModelConfig original = is_present(source) ? ModelConfig::read(source) : implied;
  if (companions.special_ids.contains("eos_token_id"))
    trained.push_back(companions.special_ids["eos_token_id"]);
  const std::vector<int64_t> before = original.integers("eos_token_id");
  std::vector<int64_t> ends = before.empty() ? implied.integers("eos_token_id") : before;
  for (const int32_t id : trained) {
    if (std::ranges::count(ends, id) == 0) ends.insert(ends.begin(), id);
  }
  Json json = original.json();
  if (companions.special_ids.contains("pad_token_id"))
    json["pad_token_id"] = companions.special_ids["pad_token_id"];
  if (!trained.empty() && ends != before) json["eos_token_id"] = ends;
  if (json != original.json()) {
    companions.changes_generation = true;
    companions.files[generation_config_name] = json_file_text(json);
  } else if (is_present(source)) {
    companions.files[generation_config_name] = read_input_file(source);
  }
}

// An adapter's come before its model's.
void add_processor_files(const WeightSources& sources, FolderContents& files) {
  for (const fs::path& folder : {sources.model, sources.adapter}) {
    for (const char* name : processor_names) {
      if (!folder.empty() && is_file(folder / name)) files[name] = read_input_file(folder / name);
    }
  }
}

// transformers reads some keys from a wrapper's config and some from its text_config, so both get them.
Json saved_config(const Companions& companions, const ModelConfig& config, const Parameters& parameters,
                  DType dtype) {
  const Family& family = family_of(config);
  Json json = config.with(Json(companions.special_ids)).json();
  json["architectures"] = Json::array({saved_architecture(config)});
  json["dtype"] = json["torch_dtype"] = name_of(dtype);
  json.erase("quantization_config");
  if (family.is_wrapper) {
    Json shared(companions.special_ids);
    shared["dtype"] = shared["torch_dtype"] = name_of(dtype);
    if (!is_classifier(config))
      shared["tie_word_embeddings"] = std::ranges::none_of(parameters.all, [](const Parameter& parameter) {
        return parameter.pieces[0].tensor.name == "lm_head.weight";
      });
    if (config.has("vocab_size")) shared["vocab_size"] = vocabulary_size_of(config);
    json.update(shared);
    json["text_config"].update(shared);
  }
  if (family.has_llama_rope)
    spell_rope_both_ways(language_config(config), family.is_wrapper ? json["text_config"] : json);
  return json;
}

std::vector<TensorInfo> tensors_in(DType dtype, const Parameters& parameters) {
  std::vector<TensorInfo> tensors = parameters.tensors();
  for (TensorInfo& tensor : tensors) tensor.dtype = dtype;
  return tensors;
}

}  // namespace

void create_random_model(const ModelConfig& config, uint64_t seed, const fs::path& folder) {
  const Parameters parameters = parameters_of(make_model(config));
  const double deviation = language_config(config).number("initializer_range", 0.02);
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

Companions read_companions(const WeightSources& sources, const fs::path& tokenizer, const TrainedEnds& ends) {
  Companions companions{read_tokenizer_files(tokenizer), changed_special_ids(sources.model, tokenizer)};
  const ModelConfig model = ModelConfig::read(sources.model / "config.json");
  const ModelConfig implied = generation_config_from(model);
  if (ends.eos && std::ranges::count(implied.integers("eos_token_id"), *ends.eos) == 0)
    companions.special_ids.emplace("eos_token_id", *ends.eos);
  if (!is_classifier(model)) add_generation_config(sources, implied, ends.ids, companions);
  add_processor_files(sources, companions.files);
  if (const UnchangedNames names(model); names.may_have_any())
    companions.unchanged = std::make_shared<UnchangedTensors>(sources.model, sources.model_files, names);
  return companions;
}

void ModelOutline::lay_out(const fs::path& folder) const {
  write_files(folder, files);
  if (files.contains(adapter_config_name)) {
    std::map<std::string, std::string> metadata{{base_fingerprint_key, base_fingerprint}};
    if (!base_quantisation.empty()) metadata[base_quantisation_key] = base_quantisation;
    return TensorFiles::create_adapter(folder, tensors, metadata);
  }
  std::vector<RawTensor> all = as_raw(tensors);
  if (unchanged) all.insert(all.end(), unchanged->tensors().begin(), unchanged->tensors().end());
  TensorFiles::create_raw(folder, all);
  if (unchanged) unchanged->copy_to(folder);
}

void ModelOutline::keep_in(const fs::path& checkpoint, const fs::path& earlier) const {
  const fs::path folder = folder_in(checkpoint);
  fs::create_directories(folder);
  write_files(folder, files);
  Json outline{
      {"files", Json::object()}, {"tensors", Json::array()}, {base_fingerprint_key, base_fingerprint}};
  if (!base_quantisation.empty()) outline[base_quantisation_key] = base_quantisation;
  for (const auto& [name, bytes] : files)
    outline["files"][name.string()] = checksum_text(checksum_of_text(bytes));
  for (const TensorInfo& tensor : tensors)
    outline["tensors"].push_back(Json::array({tensor.name, name_of(tensor.dtype), tensor.shape}));
  if (unchanged) {
    outline[unchanged_name] = unchanged->keep_in(
        folder / unchanged_name, earlier.empty() ? earlier : folder_in(earlier) / unchanged_name);
  }
  write_file(folder / outline_name, outline.dump());
}

ModelOutline ModelOutline::read(const fs::path& checkpoint) {
  const fs::path folder = folder_in(checkpoint);
  const Json outline = read_json_object(folder / outline_name);
  const auto refuse = [&](const fs::path& name) {
    throw InputError("{} is damaged or was changed; use another checkpoint", (folder / name).string());
  };
  ModelOutline found;
  try {
    found.base_fingerprint = outline.at(base_fingerprint_key);
    found.base_quantisation = outline.value(base_quantisation_key, "");
    for (const auto& [name, checksum] : outline.at("files").items()) {
      if (!stays_inside_folder(name)) refuse(outline_name);
      found.files[name] = read_input_file(folder / name);
      if (checksum != checksum_text(checksum_of_text(found.files[name]))) refuse(name);
    }
    for (const Json& tensor : outline.at("tensors")) {
      const std::optional<DType> dtype = dtype_named(tensor.at(1).get<std::string>());
      if (dtype != DType::f32 && dtype != DType::bf16 && dtype != DType::f16) refuse(outline_name);
      found.tensors.push_back({.name = tensor.at(0), .dtype = *dtype, .shape = tensor.at(2)});
    }
    if (outline.contains(unchanged_name)) {
      const std::string checksum = outline.at(unchanged_name);
      if (checksum.empty()) refuse(outline_name);
      found.unchanged = std::make_shared<UnchangedTensors>(folder / unchanged_name, checksum);
    }
  } catch (const Json::exception&) {
    refuse(outline_name);
  }
  std::set<std::string_view> names;
  if (found.unchanged) {
    for (const RawTensor& tensor : found.unchanged->tensors()) names.insert(tensor.name);
  }
  for (const TensorInfo& tensor : found.tensors) {
    if (!names.insert(tensor.name).second) refuse(outline_name);
  }
  return found;
}

ModelOutline outline_of_model(const Companions& companions, const ModelConfig& config,
                              const Parameters& parameters, DType dtype) {
  ModelOutline outline{companions.files, tensors_in(dtype, parameters)};
  outline.files["config.json"] = json_file_text(saved_config(companions, config, parameters, dtype));
  if (is_classifier(config)) outline.files.erase(generation_config_name);
  if (!companions.unchanged) return outline;
  if (!companions.unchanged->tensors().empty()) outline.unchanged = companions.unchanged;
  if (family_of(config).is_wrapper && companions.unchanged->lie_beside_older_names()) {
    for (TensorInfo& tensor : outline.tensors) tensor.name = older_name(tensor.name);
  }
  return outline;
}

ModelOutline outline_of_adapter(const Companions& companions, const ModelConfig& config,
                                const PeftAdapter& adapter, const Parameters& parameters, DType dtype) {
  ModelOutline outline{companions.files, tensors_in(dtype, parameters), adapter.base_fingerprint};
  outline.base_quantisation = scheme_of(config).name();
  outline.files[adapter_config_name] = json_file_text(adapter.config.json());
  if (is_classifier(config)) {
    outline.files[adapter_labels_name] =
        json_file_text(head_settings(with_language(config, Json(companions.special_ids))));
  }
  if (!companions.changes_generation || is_classifier(config)) outline.files.erase(generation_config_name);
  return outline;
}

bool comes_with_head(const ModelConfig& config) {
  return std::ranges::count(config.texts("architectures"), family_of(config).classifier) > 0;
}

void refuse_unused(const std::vector<std::string>& tensors, const ModelConfig& config,
                   const fs::path& folder) {
  static const std::regex in_block(R"(\.\d+\.)");
  const bool changes_task = is_classifier(config) && !comes_with_head(config);
  for (const std::string& tensor : tensors) {
    if (changes_task && !std::regex_search(tensor.substr(0, 200), in_block)) continue;
    throw InputError(
        "{} holds {}{}, for which config.json has no place, so the result would lack it; use the config that "
        "belongs to these weights, or pass --allow_unused_weights",
        folder.string(), tensor, tensors.size() > 1 ? fmt::format(" and {} more", tensors.size() - 1) : "");
  }
}

bool is_model_file(const std::string& name) {
  static const std::regex weights(
      R"((pytorch_|adapter_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?)");
  return std::regex_match(name, weights) || name == "config.json" || name == adapter_config_name ||
         name == adapter_labels_name || name == generation_config_name || is_tokenizer_file(name) ||
         std::ranges::count(processor_names, name) > 0;
}

}  // namespace troupe
