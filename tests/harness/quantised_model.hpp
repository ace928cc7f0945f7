// Quantises models in plain loops, into what bitsandbytes stores or into what that decodes to.
#pragma once

#include <cmath>

#include "kernels/code_books.hpp"
#include "model/families/families.hpp"
#include "model/weights/base_quantisation.hpp"
#include "tests/harness/raw_model.hpp"
#include "tests/support/flags.hpp"

namespace troupe::test {

inline QuantisationScheme scheme_named(std::string_view name) {
  return QuantisationScheme::named(name).value();
}

inline Flags flags_for(QuantisationScheme scheme) {
  if (!scheme.has_4bit_book()) return {{"load_in_8bit", "true"}};
  return {{"load_in_4bit", "true"},
          {"bnb_4bit_quant_type", scheme.codes == kernel::Codes::nf4 ? "nf4" : "fp4"},
          {"use_bnb_nested_quant", scheme.nested ? "true" : "false"}};
}

template <class Values>
RawValues raw_of(const std::string& type, const Values& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {type, {std::ssize(values)}, {reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
}

struct PlainlyQuantised {
  // `weights` are [outputs, inputs].
  PlainlyQuantised(const std::vector<float>& weights, int64_t inputs, QuantisationScheme scheme) {
    const std::vector<int64_t> shape{std::ssize(weights) / inputs, inputs};
    scheme.has_4bit_book() ? in_4_bits(weights, shape, scheme) : in_8_bits(weights, shape);
  }

  std::vector<float> decoded;
  RawModel stored;  // By what follows the module's name.

 private:
  static std::vector<float> largest_of_each(const std::vector<float>& values, size_t block) {
    std::vector<float> largest((values.size() + block - 1) / block);
    for (size_t i = 0; i < values.size(); ++i)
      largest[i / block] = std::max(largest[i / block], std::abs(values[i]));
    return largest;
  }

  // As in bitsandbytes, a value must exceed the f32 midpoint of two entries to take the higher.
  static uint8_t nearest(std::span<const float> book, float value, float scale) {
    const float scaled = scale == 0 ? 0 : value * (1 / scale);
    size_t best = 0;
    for (size_t code = 1; code < book.size(); ++code) {
      if (book[code] == book[best]) continue;
      if ((scaled > (book[code] + book[best]) / 2) == (book[code] > book[best])) best = code;
    }
    return static_cast<uint8_t>(best);
  }

  void in_8_bits(const std::vector<float>& weights, const std::vector<int64_t>& shape) {
    const std::vector<float> scales = largest_of_each(weights, shape[1]);
    std::vector<int8_t> codes;
    for (size_t i = 0; i < weights.size(); ++i) {
      const float scale = scales[i / shape[1]];
      codes.push_back(static_cast<int8_t>(scale == 0 ? 0 : std::nearbyint(weights[i] * (1 / scale * 127))));
      decoded.push_back(static_cast<float>(codes[i]) * scale * kernel::int8_step);
    }
    stored = {{".weight", {"I8", shape, raw_of("I8", codes).bytes}},
              {".SCB", raw_of("F32", scales)},
              {".weight_format", {"U8", {}, std::string(1, '\0')}}};
  }

  void in_4_bits(const std::vector<float>& weights, const std::vector<int64_t>& shape,
                 QuantisationScheme scheme) {
    const std::string type = QuantisationScheme{scheme.codes}.name();
    const kernel::CodeBook& book = type == "nf4" ? kernel::nf4_book : kernel::fp4_book;
    const std::vector<float> exact = largest_of_each(weights, 64);
    Json state{{"quant_type", type}, {"blocksize", 64}, {"dtype", "float32"}, {"shape", shape}};
    stored = {{".weight.absmax", raw_of("F32", exact)}, {".weight.quant_map", raw_of("F32", book)}};
    const std::vector<float> scales = scheme.nested ? nest(exact, state) : exact;
    std::vector<uint8_t> codes((weights.size() + 1) / 2);
    for (size_t i = 0; i < weights.size(); ++i) {
      const uint8_t code = nearest(book, weights[i], exact[i / 64]);
      codes[i / 2] |= i % 2 == 0 ? code << 4 : code;
      decoded.push_back(book[code] * scales[i / 64]);
    }
    stored[".weight"] = raw_of("U8", codes);
    stored[".weight.quant_state.bitsandbytes__" + type] = raw_of("U8", state.dump());
  }

  std::vector<float> nest(std::vector<float> scales, Json& state) {
    double sum = 0;
    for (const float scale : scales) sum += scale;
    const auto offset = static_cast<float>(sum / static_cast<double>(scales.size()));
    for (float& scale : scales) scale -= offset;
    const std::vector<float> spans = largest_of_each(scales, 256);
    std::vector<uint8_t> codes;
    for (size_t i = 0; i < scales.size(); ++i) {
      codes.push_back(nearest(kernel::dynamic_book, scales[i], spans[i / 256]));
      scales[i] = kernel::nested_scale(codes[i], spans[i / 256], offset);
    }
    state.update({{"nested_blocksize", 256}, {"nested_offset", offset}});
    stored[".weight.absmax"] = raw_of("U8", codes);
    stored[".weight.nested_absmax"] = raw_of("F32", spans);
    stored[".weight.nested_quant_map"] = raw_of("F32", kernel::dynamic_book);
    return scales;
  }
};

inline std::vector<float> transposed_values(const std::vector<float>& values, size_t cols) {
  std::vector<float> turned(values.size());
  for (size_t i = 0; i < values.size(); ++i) turned[i % cols * (values.size() / cols) + i / cols] = values[i];
  return turned;
}

// Two copies of a model, in `decoded` and `stored` under a folder. A tensor whose name has `plain` in it is
// left.
struct QuantisedCopies {
  QuantisedCopies(const std::filesystem::path& model, const std::filesystem::path& folder,
                  QuantisationScheme scheme, const std::string& plain = "no name")
      : decoded(folder / "decoded"), stored(folder / "stored") {
    const ModelConfig config = ModelConfig::read(model / "config.json");
    const Parameters parameters = parameters_of(make_model(config));
    TensorFiles::create(decoded, parameters.tensors());
    const TensorFiles files(decoded, TensorFiles::Access::write);
    StartingWeights(config, parameters, {model}).copy_to(files);
    RawModel codes = read_raw(decoded);
    std::set<std::string> done;
    for (const Parameter& parameter : parameters.all) {
      if (parameter.optional || !(parameter.is_linear() || parameter.is_experts())) continue;
      for (const auto& [tensor, box] : parameter.pieces) {
        if (tensor.name.find(plain) == std::string::npos && done.insert(tensor.name).second)
          quantise(tensor, parameter.is_transposed(), scheme, files, codes);
      }
    }
    write_raw(stored, codes);
    write_json(decoded / "config.json", config.json());
    write_json(stored / "config.json", with_scheme(config, scheme).json());
  }

  std::filesystem::path decoded;
  std::filesystem::path stored;  // Tensors that stack experts are not quantised here, as in transformers.

 private:
  static void quantise(const TensorInfo& tensor, bool is_transposed, QuantisationScheme scheme,
                       const TensorFiles& files, RawModel& codes) {
    const int64_t height = tensor.shape.end()[-2];
    const int64_t width = tensor.shape.back();
    for (Range rows{0, height}; rows.end <= tensor.whole().rows.end; rows = rows.shifted(height)) {
      std::vector<float> values(height * width);
      files.read(tensor.name, {rows, {0, width}}, View::vector(values.data(), DType::f32, height * width));
      const PlainlyQuantised matrix(is_transposed ? transposed_values(values, width) : values,
                                    is_transposed ? height : width, scheme);
      values = is_transposed ? transposed_values(matrix.decoded, height) : matrix.decoded;
      files.write(tensor.name, {rows, {0, width}}, View::vector(values.data(), DType::f32, height * width));
      if (tensor.shape.size() > 2) continue;
      for (const auto& [ending, part] : matrix.stored) codes[module_of(tensor.name) + ending] = part;
    }
  }
};

}  // namespace troupe::test
