#include "tests/cuda/check/inputs.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/file.hpp"
#include "core/random.hpp"
#include "io/weights/tensor_files.hpp"
#include "model/families.hpp"

namespace troupe::gpu_check {
namespace {

Json config_of(const Shape& shape) {
  return {{"architectures", Json::array({"Qwen2ForCausalLM"})},
          {"model_type", "qwen2"},
          {"hidden_size", shape.hidden},
          {"num_hidden_layers", shape.layers},
          {"num_attention_heads", shape.heads},
          {"num_key_value_heads", shape.key_value_heads},
          {"intermediate_size", shape.intermediate},
          {"vocab_size", shape.vocabulary},
          {"max_position_embeddings", 32768},
          {"rms_norm_eps", 1e-6},
          {"rope_theta", 1e6},
          {"tie_word_embeddings", true}};
}

Parameters parameters_for(const Shape& shape) {
  return parameters_of(make_model(ModelConfig(config_of(shape), shape.name)));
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
      const Box box{{row, std::min(row + step, rows)}, piece.box.cols};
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

int64_t parameter_count(const Shape& shape) {
  const Parameters parameters = parameters_for(shape);
  int64_t count = 0;
  for (const Parameter& parameter : parameters.all) count += parameter.rows * parameter.cols;
  return count;
}

void write_model(const Shape& shape, double deviation, const std::filesystem::path& folder) {
  const Parameters parameters = parameters_for(shape);
  std::vector<TensorInfo> tensors = parameters.tensors();
  for (TensorInfo& tensor : tensors) tensor.dtype = DType::bf16;
  std::filesystem::create_directories(folder);
  write_json(folder / "config.json", config_of(shape));
  TensorFiles::create(folder, tensors);

  const TensorFiles files(folder, TensorFiles::Access::write);
  Pool pool(deviation);
  std::vector<float> ones(shape.hidden, 1);
  for (const Parameter& parameter : parameters.all) {
    for (const Piece& piece : parameter.pieces) {
      if (parameter.role == Parameter::Role::norm) {
        files.write(piece.tensor.name, piece.box, View::vector(ones.data(), DType::f32, shape.hidden));
      } else {
        pool.fill(files, piece);
      }
    }
  }
}

void write_rows(const Shape& shape, int64_t count, const std::vector<int64_t>& lengths,
                const std::filesystem::path& file) {
  std::string text;
  for (int64_t row = 0; row < count; ++row) {
    std::vector<int64_t> tokens(lengths[row % std::ssize(lengths)]);
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = RandomKey(3)[row][i].below(shape.vocabulary);
    text += fmt::format("{{\"input_ids\": [{}]}}\n", fmt::join(tokens, ", "));
  }
  write_file(file, text);
}

}  // namespace troupe::gpu_check
