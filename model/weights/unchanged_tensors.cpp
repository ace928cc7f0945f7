#include "model/weights/unchanged_tensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/error.hpp"
#include "io/checksum.hpp"
#include "io/weights/tensor_names.hpp"
#include "model/families/families.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// 7 for "model.layers.7.self_attn.k_proj.weight".
std::optional<int64_t> layer_of_key_or_value(std::string_view tensor) {
  constexpr std::string_view before = ".layers.";
  const size_t start = tensor.find(before);
  if (start == std::string_view::npos) return std::nullopt;
  int64_t layer = 0;
  const auto [end, error] = std::from_chars(tensor.begin() + start + before.size(), tensor.end(), layer);
  const std::string_view rest(end, tensor.end());
  for (const char* module : {".self_attn.k_proj.", ".self_attn.v_proj.", ".self_attn.k_norm."}) {
    if (error == std::errc() && rest.starts_with(module)) return layer;
  }
  return std::nullopt;
}

// The bytes that the tensor would have if it were stored decoded.
void read_decoded_bytes(const DecodedTensors& tensors, const std::string& name, int64_t offset,
                        std::span<std::byte> to) {
  const TensorInfo& tensor = tensors.info(name);
  const int64_t row_bytes = tensor.shape.back() * size_of(tensor.dtype);
  const Box box{{offset / row_bytes, ceil_div(offset + std::ssize(to), row_bytes)}, tensor.whole().cols};
  std::vector<std::byte> rows(box.rows.size() * row_bytes);
  tensors.read(name, box, View::vector(rows.data(), tensor.dtype, box.size()));
  std::copy_n(rows.begin() + offset % row_bytes, to.size(), to.begin());
}

}  // namespace

UnchangedNames::UnchangedNames(const ModelConfig& config) {
  const Family& family = family_of(config);
  is_wrapper_ = family.is_wrapper;
  is_qwen3_5_ = family.model_type.starts_with("qwen3_5");
  if (!family.model_type.starts_with("gemma4")) return;
  const ModelConfig language = language_config(config);
  const std::vector<int64_t> shared = language.integers("num_kv_shared_layers");
  const int64_t layers = language.uncut_layers();
  if (!shared.empty()) sharing_layers_ = {layers - std::clamp<int64_t>(shared[0], 0, layers), layers};
}

bool UnchangedNames::contains(std::string_view tensor) const {
  const auto starts = [&](const char* start) { return tensor.starts_with(start); };
  if (is_wrapper_ &&
      std::ranges::none_of(std::array{"model.language_model.", "language_model.", "lm_head.", "score."},
                           starts))
    return true;
  if (is_qwen3_5_ && (starts("mtp.") || starts("model.visual."))) return true;
  const std::optional<int64_t> layer = layer_of_key_or_value(tensor);
  return layer && sharing_layers_.contains(*layer);
}

UnchangedTensors::UnchangedTensors(const fs::path& model, const HeldFiles& held, const UnchangedNames& names)
    : files_(model, held) {
  for (const std::string& name : decoded_.names()) {
    if (!names.contains(name)) continue;
    tensors_.push_back(decoded_.scheme_of(name).empty() ? files_.raw(name)
                                                        : as_raw({decoded_.info(name)})[0]);
  }
}

UnchangedTensors::UnchangedTensors(const fs::path& folder, std::string checksum)
    : files_(folder), checksum_(std::move(checksum)) {
  for (const std::string& name : files_.names()) tensors_.push_back(files_.raw(name));
}

int64_t UnchangedTensors::bytes() const {
  int64_t sum = 0;
  for (const RawTensor& tensor : tensors_) sum += tensor.bytes;
  return sum;
}

bool UnchangedTensors::lie_beside_older_names() const {
  return std::ranges::any_of(files_.names(),
                             [](const std::string& name) { return current_name(name) != name; });
}

std::string UnchangedTensors::stream_to(const TensorFiles* target) const {
  constexpr int64_t bytes_at_once = 4 << 20;
  std::vector<std::byte> buffer(bytes_at_once);
  uint64_t checksum = 0;
  for (const auto& [name, type, shape, bytes] : tensors_) {
    checksum = checksum_of_text(fmt::format("{} {} {}", name, type, fmt::join(shape, ",")), checksum);
    for (int64_t done = 0; done < bytes; done += bytes_at_once) {
      const std::span<std::byte> part = std::span(buffer).first(std::min(bytes_at_once, bytes - done));
      decoded_.scheme_of(name).empty() ? files_.read_bytes(name, done, part)
                                       : read_decoded_bytes(decoded_, name, done, part);
      if (target != nullptr) target->write_bytes(name, done, part);
      checksum = checksum_of(part, checksum);
    }
  }
  return checksum_text(checksum);
}

void UnchangedTensors::copy_to(const fs::path& folder) {
  const TensorFiles target(folder, TensorFiles::Access::write);
  const std::string copied = stream_to(&target);
  if (checksum_.empty()) checksum_ = copied;
  if (copied != checksum_) {
    throw InputError(
        "the tensors in {} that are saved unchanged are damaged or were changed; put them back, or use "
        "another checkpoint",
        files_.folder().string());
  }
  // Ranks on other hosts will write beside these bytes.
  if (!tensors_.empty()) target.sync();
}

std::string UnchangedTensors::keep_in(const fs::path& folder, const fs::path& earlier) {
  if (earlier.empty() || !link(earlier, folder)) {
    TensorFiles::create_raw(folder, tensors_);
    copy_to(folder);
  }
  return checksum_;
}

bool UnchangedTensors::link(const fs::path& earlier, const fs::path& folder) const {
  try {
    const UnchangedTensors kept(earlier, checksum_);
    if (kept.stream_to(nullptr) != checksum_) return false;
    fs::create_directories(folder);
    for (const auto& [name, descriptor] : kept.files_.held())
      fs::create_hard_link(earlier / name, folder / name);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace troupe
