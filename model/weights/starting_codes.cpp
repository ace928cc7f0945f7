// The members of StartingWeights for quantised tensors. Their codes come from the files or from a Quantiser.
#include <fmt/format.h>

#include "core/error.hpp"
#include "model/weights/packed_rows.hpp"
#include "model/weights/starting_weights.hpp"

namespace troupe {
namespace {

// The part of a box that lies in one of a tensor's matrices. Each expert has a matrix of its own.
struct MatrixPart {
  MatrixPart(const Parameter& parameter, const TensorInfo& tensor, const Box& box)
      : height(tensor.shape.end()[-2]),
        index(box.rows.begin / height),
        rows(box.rows.shifted(-index * height).within({0, height})),
        width(parameter.is_transposed() ? height : tensor.shape.back()),
        outputs(parameter.is_transposed() ? box.cols : rows),
        inputs(parameter.is_transposed() ? rows : box.cols) {}

  int64_t height;  // The tensor's rows for each matrix.
  int64_t index;
  Range rows;
  int64_t width;  // All of a matrix's inputs.
  Range outputs;
  Range inputs;
};

}  // namespace

bool StartingWeights::has_codes(const std::string& tensor, QuantisationScheme scheme) const {
  const Origin& origin = origins_.at(tensor);
  if (!origin.is_stored_as_codes()) return false;
  const std::string stored = origin.files->scheme_of(origin.stored_name);
  if (stored != scheme.name()) {
    throw InputError(
        "{}: {} is stored in {}, but the quantization_config says {}; use the config that belongs to these "
        "weights",
        sources_.model.string(), origin.stored_name, stored, scheme.name());
  }
  CodedWeights first;
  origin.files->read_codes(origin.stored_name, {0, 1}, first);
  const bool runs_along_outputs =
      scheme.is_of_bitsandbytes() && origin.parameter->role == Parameter::Role::transposed_experts;
  if (!runs_along_outputs && has_books_of(first, scheme.codes, scheme.nested)) return true;
  throw InputError(
      "{}: {} has {}, which troupe does not read; use the unquantised original with load_in_4bit",
      sources_.model.string(), origin.stored_name,
      runs_along_outputs ? "blocks along its outputs" : "a quant_map other than that of " + stored);
}

StartingWeights::MatrixCodes StartingWeights::codes_of(const Origin& origin, int64_t matrix, Range weights) {
  TROUPE_ASSERT(origin.fits());
  const int64_t height = origin.tensor->shape.end()[-2];
  const int64_t cols = origin.tensor->shape.back();
  const int64_t first_row = matrix * height + origin.first_row.value_or(0);
  if (origin.is_stored_as_codes()) {
    origin.files->read_codes(origin.stored_name, weights.shifted(first_row * cols), stored_codes_);
    return {stored_codes_, first_row * cols};
  }
  const kernel::PackedFormat& format = origin.parameter->packing;
  if (!quantiser_) quantiser_.emplace(QuantisationScheme{format.codes, format.nested}, sources_.threads);
  const bool is_transposed = origin.parameter->is_transposed();
  const auto read_box = [&](const Box& box, float* values) {
    origin.files->read(origin.stored_name, {box.rows.shifted(first_row), box.cols},
                       View::vector(values, DType::f32, box.size()));
  };
  return {
      quantiser_->quantise({fmt::format("{} {}", origin.tensor->name, matrix), is_transposed ? cols : height,
                            is_transposed ? height : cols, is_transposed, read_box},
                           weights),
      0};
}

void StartingWeights::read_packed(const Parameter& parameter, const Piece& piece, Range rows,
                                  uint8_t* bytes) {
  const MatrixPart part(parameter, piece.tensor, piece.box);
  TROUPE_ASSERT(part.rows.size() == piece.box.rows.size() && part.inputs.size() == parameter.packing.cols);
  const Range outputs = rows.shifted(part.outputs.begin);
  const auto [coded, start] =
      codes_of(origins_.at(piece.tensor.name), part.index, outputs.scaled(part.width));
  for (int64_t output = outputs.begin; output < outputs.end; ++output, bytes += parameter.cols)
    pack_row(coded, start + output * part.width + part.inputs.begin, parameter.packing, bytes);
}

void StartingWeights::read_decoded(const Origin& origin, Box box, View values) {
  std::vector<float> decoded(box.size());
  std::vector<float> line;
  for (float* next = decoded.data(); box.size() > 0;) {
    const MatrixPart part(*origin.parameter, *origin.tensor, box);
    const auto [coded, start] = codes_of(origin, part.index, part.outputs.scaled(part.width));
    const bool is_transposed = origin.parameter->is_transposed();
    line.resize(part.inputs.size());
    for (int64_t output = 0; output < part.outputs.size(); ++output) {
      coded.decode(part.inputs.shifted(start + (part.outputs.begin + output) * part.width),
                   is_transposed ? line.data() : next + output * part.inputs.size());
      for (int64_t input = 0; is_transposed && input < part.inputs.size(); ++input)
        next[input * part.outputs.size() + output] = line[input];
    }
    next += part.rows.size() * box.cols.size();
    box.rows.begin += part.rows.size();
  }
  convert(decoded.data(), DType::f32, values.data, values.dtype, std::ssize(decoded));
}

}  // namespace troupe
