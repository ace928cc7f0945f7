#include "model/model_folder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <regex>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/random.hpp"
#include "io/hub/sha256.hpp"
#include "model/families.hpp"
#include "model/rope_config.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 11> companion_files = {"generation_config.json",
                                                              "tokenizer.json",
                                                              "tokenizer_config.json",
                                                              "special_tokens_map.json",
                                                              "added_tokens.json",
                                                              "vocab.json",
                                                              "merges.txt",
                                                              "tokenizer.model",
                                                              "chat_template.jinja",
                                                              "chat_template.json",
                                                              "additional_chat_templates"};

// A file may spell out a tied head. If it differs from the embedding, tying would change the model.
void check_tied_copy(const TensorFiles& files, const std::string& copy, const TensorInfo& embedding,
                     const fs::path& folder) {
  bool same = files.info(copy).shape == embedding.shape;
  const int64_t width = embedding.shape[1];
  const Partition blocks{embedding.shape[0], ceil_div(embedding.shape[0], 256)};
  for (int64_t block = 0; same && block < blocks.parts; ++block) {
    const Box box{blocks[block], {0, width}};
    std::vector<float> first(box.size());
    std::vector<float> second(box.size());
    files.read(embedding.name, box, View::vector(first.data(), DType::f32, box.size()));
    files.read(copy, box, View::vector(second.data(), DType::f32, box.size()));
    same = first == second;
  }
  if (!same) {
    throw InputError(
        "{}: config.json ties the word embeddings, but {} differs from {}; set tie_word_embeddings to false",
        folder.string(), copy, embedding.name);
  }
}

// The hub's cache holds links to read-only files, and a copy should be neither.
void copy_contents(const fs::path& from, const fs::path& to) {
  if (!fs::is_directory(from)) return write_file(to, read_file(from));
  fs::create_directory(to);
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    if (entry.is_regular_file()) write_file(to / entry.path().filename(), read_file(entry));
  }
}

float initial_value(Parameter::Role role, double deviation, RandomKey key) {
  if (role == Parameter::Role::matrix) return static_cast<float>(deviation * key.normal());
  return role == Parameter::Role::norm ? 1 : 0;
}

}  // namespace

std::vector<std::string> check_weights(const fs::path& folder, const Parameters& parameters) {
  const TensorFiles files(folder);
  const std::vector<TensorInfo> needed = parameters.tensors();
  std::vector<std::string> unused = files.names();
  for (const TensorInfo& tensor : needed) {
    const std::vector<int64_t>& shape = files.info(tensor.name).shape;
    if (shape != tensor.shape) {
      throw InputError(
          "{}: {} has the shape [{}], but config.json makes it [{}]; use the config that belongs to these "
          "weights",
          folder.string(), tensor.name, fmt::join(shape, ", "), fmt::join(tensor.shape, ", "));
    }
    std::erase(unused, tensor.name);
  }
  const std::string head = "lm_head.weight";
  if (std::erase(unused, head) > 0) check_tied_copy(files, head, needed.front(), folder);
  // Old checkpoints store what the config determines.
  std::erase_if(unused, [](const std::string& name) { return name.ends_with("rotary_emb.inv_freq"); });
  return unused;
}

DType stored_dtype(const fs::path& folder, const Parameters& parameters) {
  const TensorFiles files(folder);
  std::map<DType, int64_t> elements;
  for (const Parameter& parameter : parameters.all) {
    for (const Piece& piece : parameter.pieces)
      elements[files.info(piece.tensor.name).dtype] += piece.box.size();
  }
  return std::max_element(elements.begin(), elements.end(),
                          [](const auto& a, const auto& b) { return a.second < b.second; })
      ->first;
}

std::string sample_fingerprint(const fs::path& folder, const Parameters& parameters) {
  const TensorFiles files(folder);
  std::string sample;
  for (const TensorInfo& tensor : parameters.tensors()) {
    std::vector<float> values(tensor.shape.back());
    const View view = View::vector(values.data(), DType::f32, std::ssize(values));
    for (const int64_t row : {int64_t{0}, tensor.shape.size() == 2 ? tensor.shape[0] - 1 : 0}) {
      files.read(tensor.name, {{row, row + 1}, {0, view.cols}}, view);
      sample.append(view.as<char>(), view.bytes());
    }
  }
  return fmt::format("{:02x}", fmt::join(sha256_digest(sample), ""));
}

void create_random_model(const ModelConfig& config, uint64_t seed, const fs::path& folder) {
  const Parameters parameters = parameters_of(make_model(config));
  const double deviation = config.number("initializer_range", 0.02);
  write_json(folder / "config.json", config.json());
  TensorFiles::create(folder, parameters.tensors());
  const TensorFiles files(folder, TensorFiles::Access::write);
  uint64_t tensor = 0;
  for (const Parameter& parameter : parameters.all) {
    for (const Piece& piece : parameter.pieces) {
      const RandomKey key = RandomKey(seed)[tensor++];
      std::vector<float> values(piece.box.size());
      for (size_t i = 0; i < values.size(); ++i) values[i] = initial_value(parameter.role, deviation, key[i]);
      files.write(piece.tensor.name, piece.box, View::vector(values.data(), DType::f32, piece.box.size()));
    }
  }
}

void prepare_export(const fs::path& source, const ModelConfig& config, const Parameters& parameters,
                    DType dtype, const fs::path& folder) {
  Json json = config.json();
  json["dtype"] = json["torch_dtype"] = name_of(dtype);
  spell_rope_both_ways(config, json);
  write_json(folder / "config.json", json);

  for (const std::string_view name : companion_files) {
    if (fs::exists(source / name)) copy_contents(source / name, folder / name);
  }

  std::vector<TensorInfo> tensors = parameters.tensors();
  for (TensorInfo& tensor : tensors) tensor.dtype = dtype;
  TensorFiles::create(folder, tensors);
}

bool is_model_file(const std::string& name) {
  static const std::regex weights(
      R"((pytorch_|adapter_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?)");
  return std::regex_match(name, weights) || name == "config.json" || name == "adapter_config.json" ||
         std::find(companion_files.begin(), companion_files.end(), name) != companion_files.end();
}

}  // namespace troupe
