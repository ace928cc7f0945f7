#include "model/weights/tenant_files.hpp"

#include <array>

#include "core/error.hpp"
#include "model/weights/starting_weights.hpp"

namespace troupe {
namespace {

constexpr std::array<const char*, AdapterMemory::states> state_suffixes{"", ".exp_avg", ".exp_avg_sq"};

View view_of_block(std::vector<std::byte>& block) {
  return View::vector(block.data(), DType::u8, std::ssize(block));
}

// visit(its parameter, the piece, its elements of `unit`)
template <class Visit>
void for_each_piece(const AdapterLayout& layout, View unit, const Visit& visit) {
  for (const Parameter& parameter : layout.parameters().all) {
    Range elements{parameter.offset, parameter.offset};
    for (const Piece& piece : parameter.pieces) {
      elements = {elements.end, elements.end + piece.box.size()};
      visit(parameter, piece, unit.elements(elements));
    }
  }
}

void read_state(const AdapterLayout& layout, const SafetensorsFile& file, int64_t state, View unit) {
  for_each_piece(layout, unit, [&](const Parameter&, const Piece& piece, View values) {
    const std::string name = piece.tensor.name + state_suffixes.at(state);
    if (file.info(name).shape != piece.tensor.shape)
      throw InputError("the saved {} does not fit this model at rank {}", name, layout.shape().rank);
    file.read(name, piece.box, values);
  });
}

}  // namespace

std::vector<TensorInfo> tenant_tensors(const AdapterLayout& layout, bool with_moments) {
  std::vector<TensorInfo> tensors;
  for (const TensorInfo& factor : layout.parameters().tensors()) {
    for (const char* suffix : std::span(state_suffixes).first(with_moments ? state_suffixes.size() : 1))
      tensors.push_back({factor.name + suffix, DType::f32, factor.shape});
  }
  return tensors;
}

std::vector<std::byte> starting_block(const AdapterLayout& layout, DType dtype, const AdapterStart& start) {
  const AdapterMemory memory(layout, dtype, start.is_trained);
  std::vector<std::byte> bytes(memory.bytes());
  const View block = view_of_block(bytes);
  const View first = start.is_trained ? memory.state(block, 0) : memory.weights(block);
  if (start.file.empty()) {
    for_each_piece(layout, first, [&](const Parameter& parameter, const Piece& piece, View values) {
      draw_weights(parameter.role, piece.tensor, piece.box, 0, start.seed, values);
    });
  } else {
    const SafetensorsFile file(start.file);
    read_state(layout, file, 0, first);
    for (int64_t state = 1; start.is_trained && start.reads_moments && state < AdapterMemory::states; ++state)
      read_state(layout, file, state, memory.state(block, state));
  }
  if (!start.is_trained) return bytes;
  *AdapterMemory::update(block) = {.updates = start.reads_moments ? start.updates : 0};
  if (!memory.shares_masters())
    convert(first.data, DType::f32, memory.weights(block).data, dtype, first.size());
  return bytes;
}

void write_block(const AdapterLayout& layout, DType dtype, Axis tensor, const std::string& path,
                 const std::function<std::vector<std::byte>(int64_t bytes)>& read_block) {
  const SafetensorsFile file(path, SafetensorsFile::Access::write);
  const bool has_moments =
      file.contains(layout.parameters().all[0].pieces[0].tensor.name + state_suffixes[1]);
  const int64_t states = has_moments ? AdapterMemory::states : 1;
  const AdapterMemory memory(layout, dtype, true);
  std::vector<std::byte> bytes = read_block(memory.bytes_with_states(states));
  for (int64_t state = 0; state < states; ++state) {
    for_each_piece(layout, memory.state(view_of_block(bytes), state),
                   [&](const Parameter& parameter, const Piece& piece, View values) {
                     if (!parameter.replicated || tensor.index == 0)
                       file.write(piece.tensor.name + state_suffixes.at(state), piece.box, values);
                   });
  }
}

}  // namespace troupe
