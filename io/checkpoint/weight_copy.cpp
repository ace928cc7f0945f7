#include "io/checkpoint/weight_copy.hpp"

#include <algorithm>
#include <cmath>

#include "io/checkpoint/piece_files.hpp"
#include "io/checksum.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// `visit` gets each box of each tensor that the manifest names, and memory for it in the tensor's type.
// Returns the checksum of what it leaves there.
uint64_t for_each_box(const TensorFiles& files, const Manifest& manifest,
                      const std::function<void(const std::string& name, const Box&, View)>& visit) {
  uint64_t checksum = 0;
  std::vector<float> buffer;
  for (const auto& [name, shape] : manifest.shapes) {
    const TensorInfo& tensor = files.info(name);
    for (const Box& box : row_blocks(tensor)) {
      buffer.resize(box.size());
      const View values = View::vector(buffer.data(), tensor.dtype, box.size());
      visit(name, box, values);
      checksum = checksum_of(values, checksum);
    }
  }
  return checksum;
}

// Weights are finite when they are saved, so only narrowing can have made one infinite.
void check_range(const TensorInfo& tensor, View values) {
  if (tensor.dtype == DType::f32) return;
  std::vector<float> widened(values.size());
  convert(values.data, tensor.dtype, widened.data(), DType::f32, values.size());
  if (!std::ranges::all_of(widened, [](float value) { return std::isfinite(value); }))
    throw InputError("its {} is too large for {}; use save_dtype float32", tensor.name,
                     name_of(tensor.dtype));
}

}  // namespace

void copy_weights(const fs::path& checkpoint, const Manifest& manifest, const fs::path& model) {
  PieceReader pieces(checkpoint, manifest.pieces);
  std::optional<TensorFiles> whole;
  if (manifest.only_model) whole.emplace(checkpoint);
  const TensorFiles target(model, TensorFiles::Access::write);
  for (const auto& [name, shape] : manifest.shapes) {
    if (!target.contains(name) || target.info(name).shape != shape ||
        (whole && whole->info(name).shape != shape))
      throw InputError("{} has no {} of the model's shape", checkpoint.string(), name);
  }

  const uint64_t written =
      for_each_box(target, manifest, [&](const std::string& name, const Box& box, View values) {
        whole ? whole->read(name, box, values) : pieces.read(weights_state, name, box, values);
        check_range(target.info(name), values);
        target.write(name, box, values);
      });
  target.sync();

  const TensorFiles result(model);
  const uint64_t found = for_each_box(
      result, manifest,
      [&](const std::string& name, const Box& box, View values) { result.read(name, box, values); });
  if (found != written)
    throw RunError("the weights in {} are not those that were written; check the disk", model.string());
}

}  // namespace troupe
