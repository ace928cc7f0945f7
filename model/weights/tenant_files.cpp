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

// PEFT keeps the experts' B as [outputs, rank · experts], with the experts in alternate columns.
TensorInfo as_peft_has_it(TensorInfo tensor, int64_t state) {
  tensor.name += state_suffixes.at(state);
  if (const std::vector<int64_t> shape = tensor.shape; shape.size() == 3)
    tensor.shape = {shape[1], shape[2] * shape[0]};
  return tensor;
}

// visit(the piece, its elements of `unit`)
template <class Visit>
void for_each_piece(const Parameter& parameter, View unit, const Visit& visit) {
  Range elements{parameter.offset, parameter.offset};
  for (const Piece& piece : parameter.pieces) {
    elements = {elements.end, elements.end + piece.box.size()};
    visit(piece, unit.elements(elements));
  }
}

// The experts' B in PEFT's order, of which a rank has some rows and some experts.
class InterleavedFactor {
 public:
  InterleavedFactor(const Parameter& parameter, int64_t state)
      : parameter_(parameter),
        tensor_(as_peft_has_it(parameter.pieces[0].tensor, state)),
        experts_(parameter.pieces[0].tensor.shape[0]),
        outputs_(tensor_.shape[0]),
        values_(tensor_.whole().size()) {}

  void read(const SafetensorsFile& file, View unit) {
    file.read(tensor_.name, tensor_.whole(), View::vector(values_.data(), DType::f32, std::ssize(values_)));
    std::vector<float> own(parameter_.size());
    for_each_element([&](int64_t index, float value) { own[index] = value; });
    convert(own.data(), DType::f32, parameter_.view_in(unit).data, unit.dtype, std::ssize(own));
  }

  void write(const SafetensorsFile& file, View unit) {
    const auto* own = parameter_.view_in(unit).as<float>();
    for_each_element([&](int64_t index, float& value) { value = own[index]; });
    const Range experts{expert_of(parameter_.pieces.front()), expert_of(parameter_.pieces.back()) + 1};
    for (const Piece& piece : parameter_.pieces) {
      if (expert_of(piece) != experts.begin) break;
      const Range rows = piece.box.rows.shifted(-experts.begin * outputs_);
      if (experts.size() == experts_) write_box(file, {rows, tensor_.whole().cols});
      for (int64_t column = 0; experts.size() < experts_ && column < parameter_.cols; ++column)
        write_box(file, {rows, experts.shifted(column * experts_)});
    }
  }

 private:
  int64_t expert_of(const Piece& piece) const { return piece.box.rows.begin / outputs_; }

  // visit(its place in the parameter, its value here)
  template <class Visit>
  void for_each_element(const Visit& visit) {
    int64_t index = 0;
    for (const Piece& piece : parameter_.pieces) {
      for (int64_t row = piece.box.rows.begin; row < piece.box.rows.end; ++row) {
        for (int64_t column = 0; column < parameter_.cols; ++column)
          visit(index++, values_[(row % outputs_ * parameter_.cols + column) * experts_ + expert_of(piece)]);
      }
    }
  }

  void write_box(const SafetensorsFile& file, const Box& box) const {
    std::vector<float> part;
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row)
      std::copy_n(&values_[row * tensor_.shape[1] + box.cols.begin], box.cols.size(),
                  std::back_inserter(part));
    file.write(tensor_.name, box, View::vector(part.data(), DType::f32, box.size()));
  }

  const Parameter& parameter_;
  const TensorInfo tensor_;
  const int64_t experts_;
  const int64_t outputs_;
  std::vector<float> values_;
};

bool is_interleaved(const Parameter& parameter) { return parameter.pieces[0].tensor.shape.size() == 3; }

void read_state(const AdapterLayout& layout, const SafetensorsFile& file, int64_t state, View unit) {
  for (const TensorInfo& factor : layout.parameters().tensors()) {
    const TensorInfo tensor = as_peft_has_it(factor, state);
    if (file.info(tensor.name).shape != tensor.shape)
      throw InputError("the saved {} does not fit this model at rank {}", tensor.name, layout.shape().rank);
  }
  for (const Parameter& parameter : layout.parameters().all) {
    if (is_interleaved(parameter)) {
      InterleavedFactor(parameter, state).read(file, unit);
      continue;
    }
    for_each_piece(parameter, unit, [&](const Piece& piece, View values) {
      file.read(piece.tensor.name + state_suffixes.at(state), piece.box, values);
    });
  }
}

void write_parameter(const Parameter& parameter, const SafetensorsFile& file, int64_t state, View unit) {
  if (is_interleaved(parameter)) return InterleavedFactor(parameter, state).write(file, unit);
  for_each_piece(parameter, unit, [&](const Piece& piece, View values) {
    file.write(piece.tensor.name + state_suffixes.at(state), piece.box, values);
  });
}

}  // namespace

std::vector<TensorInfo> tenant_tensors(const AdapterLayout& layout, bool with_moments) {
  std::vector<TensorInfo> tensors;
  for (const TensorInfo& factor : layout.parameters().tensors()) {
    for (int64_t state = 0; state < (with_moments ? AdapterMemory::states : 1); ++state)
      tensors.push_back(as_peft_has_it(factor, state));
  }
  return tensors;
}

std::vector<std::byte> starting_block(const AdapterLayout& layout, DType dtype, const AdapterStart& start) {
  const AdapterMemory memory(layout, dtype, start.is_trained);
  std::vector<std::byte> bytes(memory.bytes());
  const View block = view_of_block(bytes);
  const View first = start.is_trained ? memory.state(block, 0) : memory.weights(block);
  if (start.file.empty()) {
    for (const Parameter& parameter : layout.parameters().all) {
      if (parameter.role == Parameter::Role::lora_b) continue;
      for_each_piece(parameter, first, [&](const Piece& piece, View values) {
        draw_weights(parameter.role, piece.tensor, piece.box, 0, start.seed, values);
      });
    }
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

void write_block(const AdapterLayout& layout, DType dtype, const std::vector<Range>& counted,
                 const std::string& path,
                 const std::function<std::vector<std::byte>(int64_t bytes)>& read_block) {
  if (counted.empty()) return;
  const SafetensorsFile file(path, SafetensorsFile::Access::write);
  const bool has_moments = file.contains(as_peft_has_it(layout.parameters().all[0].pieces[0].tensor, 1).name);
  const int64_t states = has_moments ? AdapterMemory::states : 1;
  const AdapterMemory memory(layout, dtype, true);
  std::vector<std::byte> bytes = read_block(memory.bytes_with_states(states));
  for (const Parameter& parameter : layout.parameters().all) {
    if (std::ranges::none_of(counted, [&](Range range) { return range.contains(parameter.offset); }))
      continue;
    for (int64_t state = 0; state < states; ++state)
      write_parameter(parameter, file, state, memory.state(view_of_block(bytes), state));
  }
}

}  // namespace troupe
