#include "model/plan/parameters.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "core/error.hpp"
#include "io/checksum.hpp"

namespace troupe {
namespace {

// As in bitsandbytes, smaller tensors and embeddings keep plain moments. So do vectors and routers.
bool suits_8_bits(const Parameter& parameter, const TensorInfo& tensor) {
  constexpr int64_t least_elements = 4096;
  const bool is_table =
      parameter.role == Parameter::Role::table ||
      (parameter.role == Parameter::Role::vocabulary && !tensor.name.ends_with("lm_head.weight"));
  return parameter.is_matrix() && !is_table && tensor.whole().size() >= least_elements;
}

// A block lies within a row, and between any two places at which a layout may cut that. So its size follows
// from the model alone, and one rank has all of it.
int block_bits_of(const Parameter& parameter, const Piece& piece) {
  if (parameter.kind.rule != UpdateRule::adamw_8bit || !suits_8_bits(parameter, piece.tensor)) return 0;
  const auto common = static_cast<uint64_t>(std::gcd(piece.tensor.shape.back(), parameter.column_grain));
  const int bits = std::min(std::countr_zero(common), kernel::Segment::most_block_bits);
  if (bits < kernel::Segment::least_block_bits) return 0;
  if (piece.box.cols.begin % (1 << bits) != 0 || piece.box.cols.end % (1 << bits) != 0) {
    throw InputError(
        "this layout cuts {} to the columns {} to {}, inside a block of {} 8-bit moments; lower "
        "tensor_parallel_size, or use optim adamw_torch",
        piece.tensor.name, piece.box.cols.begin, piece.box.cols.end, 1 << bits);
  }
  return bits;
}

// Parameters must come in the order in which they lie. Padding belongs to the segment before it.
void add_segments(const Parameter& parameter, std::vector<kernel::Segment>& segments) {
  int64_t start = parameter.offset;
  for (const Piece& piece : parameter.pieces) {
    const Box& box = piece.box;
    if (box.size() == 0) continue;
    const int64_t row_length = piece.tensor.shape.back();
    if (!segments.empty()) segments.back().elements.end = start;
    segments.push_back({.elements = {start, INT64_MAX},
                        .corner = box.rows.begin * row_length + box.cols.begin,
                        .width = box.cols.size(),
                        .gap = row_length - box.cols.size(),
                        .tensor = static_cast<uint32_t>(checksum_of_text(piece.tensor.name)),
                        .block_bits = block_bits_of(parameter, piece)});
    TROUPE_ASSERT(start % (1 << segments.back().block_bits) == 0);
    start += box.size();
  }
}

}  // namespace

int64_t Parameter::size() const {
  int64_t elements = 0;
  for (const Piece& piece : pieces) elements += piece.box.size();
  return elements;
}

void Parameter::pack(kernel::Codes codes, bool nested) {
  int64_t group = codes == kernel::Codes::mxfp4 ? 32 : kernel::PackedFormat::block;
  Range inputs;
  for (const auto& [tensor, box] : pieces) {
    inputs = is_transposed() ? box.rows : box.cols;
    group = std::gcd(std::gcd(group, tensor.shape.end()[is_transposed() ? -2 : -1]),
                     std::gcd(inputs.begin, inputs.end));
  }
  packing = {codes, nested, static_cast<int32_t>(inputs.size()),
             static_cast<int32_t>(codes == kernel::Codes::int8 ? inputs.size() : group)};
  kind.storage = DType::u8;
  rows = size() / inputs.size();
  cols = packing.row_bytes();
}

void Parameters::lay_out() {
  const auto key_of = [](const Parameter& parameter) {
    return std::tuple(parameter.kind.frozen(), parameter.unit, parameter.kind);
  };
  std::map<std::tuple<bool, int, UnitKind>, int> unit_of;
  for (const Parameter& parameter : all) unit_of[key_of(parameter)];
  for (auto& [key, unit] : unit_of) {
    unit = static_cast<int>(units.size());
    units.push_back({.kind = std::get<UnitKind>(key)});
  }
  for (Parameter& parameter : all) parameter.unit = unit_of.at(key_of(parameter));

  for (int index = 0; index < std::ssize(units); ++index) {
    Unit& unit = units[index];
    const auto append = [&](bool replicated, bool decayed, bool constant = false) {
      for (Parameter& parameter : all) {
        if (parameter.unit != index || parameter.replicated != replicated) continue;
        if (parameter.is_decayed() != decayed || (parameter.role == Parameter::Role::constant) != constant)
          continue;
        parameter.offset = unit.size;
        if (unit.kind.is_lean()) add_segments(parameter, unit.segments);
        unit.size += round_up(parameter.rows * parameter.cols, Unit::grain);
      }
      return unit.size;
    };
    unit.constants = append(true, false, true);
    unit.decayed.begin = append(true, false);
    unit.replicated.end = append(true, true);
    unit.decayed.end = append(false, true);
    append(false, false);
  }
}

int64_t Parameters::count() const {
  int64_t size = 0;
  for (const Parameter& parameter : all) size += parameter.size();
  return size;
}

std::span<const Unit> Parameters::trained_units() const {
  return {units.begin(), std::ranges::find_if(units, [](const Unit& unit) { return unit.kind.frozen(); })};
}

int64_t Parameters::trained_count() const {
  int64_t size = 0;
  for (const Parameter& parameter : all) size += parameter.kind.frozen() ? 0 : parameter.size();
  return size;
}

std::string Parameters::name_of(int unit) const {
  const auto in_unit = [&](const Parameter& parameter) { return parameter.unit == unit; };
  const std::string& first = std::find_if(all.begin(), all.end(), in_unit)->pieces[0].tensor.name;
  const std::string& last = std::find_if(all.rbegin(), all.rend(), in_unit)->pieces[0].tensor.name;
  const std::string shared(first.begin(), std::ranges::mismatch(first, last).in1);
  return module_of(std::ranges::count(shared, '.') >= 2 ? shared : first);
}

std::vector<TensorInfo> Parameters::tensors() const {
  std::vector<TensorInfo> tensors;
  std::set<std::string_view> seen;
  for (const Parameter& parameter : all) {
    for (const Piece& piece : parameter.pieces) {
      if (!parameter.kind.frozen() && seen.insert(piece.tensor.name).second) tensors.push_back(piece.tensor);
    }
  }
  return tensors;
}

std::vector<Fragment> Parameters::fragments(int unit, Range elements, int64_t largest) const {
  std::vector<Fragment> fragments;
  for (const Parameter& parameter : all) {
    if (parameter.unit != unit) continue;
    int64_t start = parameter.offset;
    for (const Piece& piece : parameter.pieces) {
      const int64_t width = piece.box.cols.size();
      // In the piece's own elements: part of a row, then whole rows, then part of a row.
      for (Range left = elements.shifted(-start).within({0, piece.box.size()}); !left.empty();) {
        const int64_t row = left.begin / width;
        const int64_t col = left.begin % width;
        const int64_t size = std::min(left.size(), largest);
        const int64_t rows = col == 0 ? std::max<int64_t>(1, size / width) : 1;
        const Box box{Range{row, row + rows}.shifted(piece.box.rows.begin),
                      Range{col, std::min(width, col + size)}.shifted(piece.box.cols.begin)};
        fragments.push_back({&piece.tensor, box, Range{0, box.size()}.shifted(start + left.begin)});
        left.begin += box.size();
      }
      start += piece.box.size();
    }
  }
  return fragments;
}

}  // namespace troupe
