#include "io/weights/bitsandbytes.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "io/json_file.hpp"

namespace troupe {
namespace {

constexpr int64_t bnb_block = 64;
constexpr int64_t bnb_book_size = 16;
constexpr int64_t bnb_scale_book_size = 256;
constexpr int64_t largest_quant_state = 4096;  // In bytes.
constexpr std::string_view quant_state_infix = ".quant_state.bitsandbytes__";
constexpr std::string_view row_scales_ending = ".SCB";

// The order of a tensor's parts. One in 8 bits begins with the first two.
enum BnbPart : uint8_t { codes_part, scales_part, book_part, state_part, span_scales_part, scale_book_part };

[[noreturn]] void refuse_damaged_part(const TensorFiles& files, const std::string& part,
                                      std::string_view fault) {
  throw InputError("{}: {} {}; download or save the model again", files.folder().string(), part, fault);
}

// `type` is F32, or a type of one byte.
void require_part(const TensorFiles& files, const std::string& part, std::string_view type, int64_t count) {
  const RawTensor found = files.raw(part);
  if (found.type == type && found.bytes == count * (type == "F32" ? 4 : 1)) return;
  refuse_damaged_part(files, part,
                      fmt::format("is {} [{}], but its weight needs {} of {}", found.type,
                                  fmt::join(found.shape, ", "), count, type));
}

template <class T>
void read_part(const TensorFiles& files, const std::string& part, Range elements, std::vector<T>& to) {
  to.resize(elements.size());
  files.read_bytes(part, elements.begin * int64_t{sizeof(T)}, std::as_writable_bytes(std::span(to)));
}

Json read_quant_state(const TensorFiles& files, const std::string& part) {
  std::vector<char> bytes;
  read_part(files, part, {0, std::min(files.raw(part).bytes, largest_quant_state)}, bytes);
  const std::string_view text(bytes.data(), bytes.size());
  Json state = parse_json_or_null(text);
  if (!state.is_object()) refuse_damaged_part(files, part, "holds no JSON object");
  return state;
}

void require_block_size(const TensorFiles& files, const std::string& part, const Json& state, const char* key,
                        int64_t supported) {
  if (state.value(key, Json()) == supported) return;
  throw InputError(
      "{}: {} has the {} {}, and troupe reads only {}; use the unquantised original with load_in_4bit",
      files.folder().string(), part, key, state.value(key, Json()).dump(), supported);
}

// The codes may be padded to a whole element of their type.
std::vector<int64_t> shape_of_codes(const TensorFiles& files, const std::string& name, const Json& shape) {
  const int64_t bytes = files.raw(name).bytes;
  int64_t weights = 1;
  bool fits = shape.is_array() && shape.size() >= 2;
  for (const Json& extent : shape) {
    fits = fits && holds_integer(extent) && extent.get<int64_t>() > 0 &&
           !__builtin_mul_overflow(weights, extent.get<int64_t>(), &weights);
  }
  if (!fits || weights > 2 * bytes || weights <= 2 * (bytes - 8))
    refuse_damaged_part(files, name, fmt::format("has {} bytes for the shape {:.100}", bytes, shape.dump()));
  return shape.get<std::vector<int64_t>>();
}

QuantisedFormat::Tensor in_4_bits(const TensorFiles& files, const std::string& name,
                                  const std::string& part) {
  const Json state = read_quant_state(files, part);
  const std::string type = part.substr(name.size() + quant_state_infix.size());
  if (type != "nf4" && type != "fp4") refuse_damaged_part(files, part, "names neither nf4 nor fp4");
  require_block_size(files, part, state, "blocksize", bnb_block);
  QuantisedFormat::Tensor tensor{
      {name, DType::f32, shape_of_codes(files, name, state.value("shape", Json()))},
      {name, name + ".absmax", name + ".quant_map", part},
      type};
  const int64_t blocks = ceil_div(tensor.info.whole().size(), bnb_block);
  const bool is_nested = files.contains(name + ".nested_absmax");
  require_part(files, tensor.parts[scales_part], is_nested ? "U8" : "F32", blocks);
  require_part(files, tensor.parts[book_part], "F32", bnb_book_size);
  if (!is_nested) return tensor;

  require_block_size(files, part, state, "nested_blocksize", CodedWeights::blocks_in_span);
  if (!state.value("nested_offset", Json()).is_number())
    refuse_damaged_part(files, part, "lacks nested_offset");
  tensor.scheme = "nested " + type;
  tensor.scale_offset = state.at("nested_offset").get<float>();
  tensor.parts.insert(tensor.parts.end(), {name + ".nested_absmax", name + ".nested_quant_map"});
  require_part(files, tensor.parts[span_scales_part], "F32", ceil_div(blocks, CodedWeights::blocks_in_span));
  require_part(files, tensor.parts[scale_book_part], "F32", bnb_scale_book_size);
  return tensor;
}

QuantisedFormat::Tensor in_8_bits(const TensorFiles& files, const std::string& module) {
  const RawTensor codes = files.raw(module + ".weight");
  const std::vector<int64_t>& shape = codes.shape;
  if (codes.type != "I8" || shape.size() != 2 || codes.bytes == 0 || shape[0] <= 0 ||
      codes.bytes % shape[0] != 0 || codes.bytes / shape[0] != shape[1])
    refuse_damaged_part(files, codes.name, "has row scales, but is no matrix of I8");
  QuantisedFormat::Tensor tensor{
      {codes.name, DType::f32, shape}, {codes.name, module + std::string(row_scales_ending)}, "int8"};
  require_part(files, tensor.parts[scales_part], "F32", shape[0]);
  const std::string order = module + ".weight_format";
  if (!files.contains(order)) return tensor;

  require_part(files, order, "U8", 1);
  std::vector<uint8_t> format;
  read_part(files, order, {0, 1}, format);
  if (format[0] != 0) {
    throw InputError(
        "{}: {} is {}, a GPU's tiled order, and troupe reads only rows; use the unquantised original with "
        "load_in_8bit",
        files.folder().string(), order, format[0]);
  }
  tensor.parts.push_back(order);
  return tensor;
}

}  // namespace

std::vector<QuantisedFormat::Tensor> Bitsandbytes::find(const TensorFiles& files) const {
  std::vector<Tensor> tensors;
  for (const std::string& stored : files.names()) {
    if (const size_t end = stored.find(quant_state_infix); end != std::string::npos) {
      tensors.push_back(in_4_bits(files, stored.substr(0, end), stored));
    } else if (stored.ends_with(row_scales_ending)) {
      tensors.push_back(in_8_bits(files, stored.substr(0, stored.size() - row_scales_ending.size())));
    }
  }
  return tensors;
}

void Bitsandbytes::decode(const TensorFiles& files, const Tensor& tensor, const Box& box, float* values) {
  const int64_t width = tensor.info.shape.back();
  read_codes(files, tensor, box.rows.scaled(width), coded_);
  for (int64_t row = box.rows.begin; row < box.rows.end; ++row, values += box.cols.size())
    coded_.decode(box.cols.shifted(row * width), values);
}

void Bitsandbytes::read_codes(const TensorFiles& files, const Tensor& tensor, Range weights,
                              CodedWeights& to) const {
  const std::vector<std::string>& parts = tensor.parts;
  const bool is_int8 = tensor.scheme == "int8";
  const Range blocks =
      to.cover(weights, is_int8 ? tensor.info.shape.back() : bnb_block, tensor.info.whole().size());
  if (is_int8) {
    to.book.clear();
    read_part(files, parts[codes_part], to.held, to.codes);
  } else {
    read_part(files, parts[book_part], {0, bnb_book_size}, to.book);
    read_part(files, parts[codes_part], {to.held.begin / 2, ceil_div(to.held.end, 2)}, to.codes);
  }
  if (parts.size() <= span_scales_part) return read_part(files, parts[scales_part], blocks, to.scales);

  read_part(files, parts[scales_part], blocks, to.scale_codes);
  read_part(files, parts[span_scales_part], to.spans(), to.span_scales);
  read_part(files, parts[scale_book_part], {0, bnb_scale_book_size}, to.scale_book);
  to.scale_offset = tensor.scale_offset;
  to.decode_nested_scales();
}

}  // namespace troupe
