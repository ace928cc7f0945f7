#include "tests/cuda/check/inputs.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/file.hpp"
#include "core/random.hpp"
#include "io/weights/tensor_files.hpp"
#include "model/families/families.hpp"

namespace troupe::gpu_check {
namespace {

Parameters parameters_for(const Json& config) {
  return parameters_of(make_model(ModelConfig(config, "the GPU check")));
}

// Drawing every weight would take a minute, so each run of rows is a copy from a random place in a pool.
class Pool {
 public:
  explicit Pool(double deviation) : values_(2 * longest_run) {
    for (size_t i = 0; i < values_.size(); ++i)
      values_[i] = to_bf16(static_cast<float>(deviation * RandomKey(1)[i].normal()));
  }

  void fill(const TensorFiles& files, const Piece& piece) {
    const int64_t rows = piece.box.rows.size();
    const int64_t step = longest_run / piece.box.cols.size();
    for (int64_t row = 0; row < rows; row += step) {
      const Box box{Range{row, std::min(row + step, rows)}.shifted(piece.box.rows.begin), piece.box.cols};
      uint16_t* start = values_.data() + RandomKey(2)[runs_++].below(longest_run);
      files.write(piece.tensor.name, box, View::vector(start, DType::bf16, box.size()));
    }
  }

 private:
  static constexpr int64_t longest_run = 1 << 21;

  std::vector<uint16_t> values_;
  uint64_t runs_ = 0;
};

}  // namespace

Json config_of(const Shape& shape) {
  const std::string family = shape.family;
  Json config{{"model_type", family}, {"vocab_size", shape.vocabulary}};
  if (family == "gpt2") {
    config.update({{"n_embd", shape.hidden},
                   {"n_layer", shape.layers},
                   {"n_head", shape.heads},
                   {"n_inner", shape.intermediate},
                   {"n_positions", 1024}});
  } else if (family == "distilbert") {
    config.update({{"dim", shape.hidden},
                   {"n_layers", shape.layers},
                   {"n_heads", shape.heads},
                   {"hidden_dim", shape.intermediate}});
  } else {
    config.update({{"hidden_size", shape.hidden},
                   {"num_hidden_layers", shape.layers},
                   {"num_attention_heads", shape.heads},
                   {"intermediate_size", shape.intermediate}});
  }
  if (family.find("bert") != std::string::npos) {
    config.update({{"id2label", {{"0", "no"}, {"1", "yes"}}}, {"max_position_embeddings", 1024}});
  } else if (family != "gpt2") {
    config.update({{"num_key_value_heads", shape.key_value_heads},
                   {"max_position_embeddings", 32768},
                   {"rope_theta", 1e6},
                   {"tie_word_embeddings", true}});
  }
  if (family == "mistral") config["sliding_window"] = 48;
  config.update(Json::parse(shape.more));
  return config;
}

int64_t parameter_count(const Shape& shape) { return parameters_for(config_of(shape)).count(); }

void write_model(const Json& config, double deviation, const std::filesystem::path& folder) {
  const Parameters parameters = parameters_for(config);
  std::vector<TensorInfo> tensors = parameters.tensors();
  for (TensorInfo& tensor : tensors) tensor.dtype = DType::bf16;
  std::filesystem::create_directories(folder);
  write_json(folder / "config.json", config);
  TensorFiles::create(folder, tensors);

  const TensorFiles files(folder, TensorFiles::Access::write);
  Pool pool(deviation);
  for (const Parameter& parameter : parameters.all) {
    for (const Piece& piece : parameter.pieces) {
      const bool is_decay = piece.tensor.name.ends_with("A_log");
      if (is_decay || parameter.role == Parameter::Role::norm ||
          parameter.role == Parameter::Role::constant) {
        // A DeltaNet that forgets at once has gradients that half precision cannot follow.
        std::vector<float> values(piece.box.size(), is_decay ? -4 : 1);
        files.write(piece.tensor.name, piece.box, View::vector(values.data(), DType::f32, piece.box.size()));
      } else {
        pool.fill(files, piece);
      }
    }
  }
}

void write_rows(const Json& config, int64_t count, const std::vector<int64_t>& lengths,
                const std::filesystem::path& file) {
  const int64_t vocabulary = config.at("vocab_size");
  std::string text;
  for (int64_t row = 0; row < count; ++row) {
    std::vector<int64_t> tokens(lengths[row % std::ssize(lengths)]);
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = RandomKey(3)[row][i].below(vocabulary);
    text += fmt::format("{{\"input_ids\": [{}]{}}}\n", fmt::join(tokens, ", "),
                        config.contains("id2label") ? fmt::format(", \"label\": {}", row % 3 % 2) : "");
  }
  write_file(file, text);
}

}  // namespace troupe::gpu_check
