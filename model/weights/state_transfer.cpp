#include "model/weights/state_transfer.hpp"

#include <cstring>

#include "kernels/cpu/moment_codes.hpp"

namespace troupe {
namespace {

// A run of state as the device has it. It travels through the staging memory, and is converted from or into a
// copy, since the f32s lie in that same memory.
class StoredForm {
 public:
  StoredForm(View values, const BlockScales& scales) : values_(values), scales_(scales) {}

  // The scales, and then the values.
  View scales_in(void* memory) const { return View::vector(memory, DType::f32, scales_.memory.size()); }
  View values_in(void* memory) const {
    return View::vector(scales_in(memory).at(scales_.memory.size()), values_.dtype, values_.size());
  }

  cpu::CodedBlocks blocks_in(void* memory) const {
    return {values_in(memory).as<uint8_t>(), scales_in(memory).as<float>(), scales_.block_bits,
            scales_.is_signed};
  }

  int64_t bytes() const { return scales_.memory.bytes() + values_.bytes(); }

 private:
  View values_;
  BlockScales scales_;
};

}  // namespace

void upload_state(Stream& stream, View staged, View to, const BlockScales& scales) {
  const StoredForm form(to, scales);
  if (scales.present()) {
    std::vector<std::byte> copy(form.bytes());
    cpu::encode_moments({staged.as<float>(), static_cast<size_t>(staged.size())},
                        form.blocks_in(copy.data()));
    std::memcpy(staged.data, copy.data(), copy.size());
    stream.copy(form.scales_in(staged.data), scales.memory);
  }
  stream.copy(form.values_in(staged.data), to);
  stream.synchronize();
}

void download_state(Stream& stream, View from, const BlockScales& scales, View staged) {
  const StoredForm form(from, scales);
  if (scales.present()) stream.copy(scales.memory, form.scales_in(staged.data));
  stream.copy(from, form.values_in(staged.data));
  stream.synchronize();
  if (from.dtype == DType::f32) return;
  std::vector<std::byte> copy(staged.as<std::byte>(), staged.as<std::byte>() + form.bytes());
  if (!scales.present()) return convert(copy.data(), from.dtype, staged.data, DType::f32, from.size());
  cpu::decode_moments(form.blocks_in(copy.data()), {staged.as<float>(), static_cast<size_t>(staged.size())});
}

void upload_segments(Device& device, Stream& stream, const std::vector<kernel::Segment>& segments,
                     View table) {
  if (segments.empty()) return;
  const Buffer staging = device.allocate(Memory::host, DType::u8, table.bytes(), "a table of segments");
  std::memcpy(staging.view().data, segments.data(), segments.size() * sizeof(kernel::Segment));
  stream.copy(staging.view(), table);
  stream.synchronize();
}

}  // namespace troupe
