#include "io/weights/safetensors_header.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>
#include <utility>

#include "core/error.hpp"
#include "io/input_file.hpp"
#include "io/json_file.hpp"

namespace troupe {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

// Not the project's Json, whose ordered keys take quadratic time to insert.
using Entries = nlohmann::json;

constexpr int64_t length_bytes = sizeof(uint64_t);
constexpr const char* metadata_key = "__metadata__";
constexpr std::array<std::pair<std::string_view, DType>, 3> convertible_types{
    {{"F32", DType::f32}, {"BF16", DType::bf16}, {"F16", DType::f16}}};

[[noreturn]] void refuse_damaged(const File& file, std::string_view reason) {
  throw InputError("{} is not a sound safetensors file: {}; download or save it again", file.path().string(),
                   reason);
}

[[noreturn]] void refuse_short(const File& file, int64_t needed) {
  throw InputError("{} is cut short: it has {} bytes of at least {}; download or save it again",
                   file.path().string(), file.size(), needed);
}

void refuse_pointer(const File& file) {
  std::string start(std::min<int64_t>(file.size(), std::ssize(lfs_pointer_start)), '\0');
  file.read(0, start.data(), std::ssize(start));
  if (start == lfs_pointer_start) {
    throw InputError("{} is a Git LFS pointer, not the weights; install git-lfs and run `git lfs pull` there",
                     file.path().string());
  }
}

std::string read_text(const File& file) {
  if (file.size() < length_bytes) refuse_short(file, length_bytes);
  uint64_t length = 0;
  file.read(0, &length, length_bytes);
  if (std::cmp_greater(length, largest_safetensors_header)) {
    refuse_damaged(file, fmt::format("its header claims {} bytes, and the limit is {}", length,
                                     largest_safetensors_header));
  }
  const auto bytes = static_cast<int64_t>(length);
  if (length_bytes + bytes > file.size()) refuse_short(file, length_bytes + bytes);
  std::string text(bytes, '\0');
  file.read(length_bytes, text.data(), bytes);
  return text;
}

Entries parse_entries(const File& file, const std::string& text) {
  if (const std::optional<std::string> excess = json_excess(text, {}))
    refuse_damaged(file, "its header is no JSON object of tensors, since it " + *excess);
  Entries entries = Entries::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!entries.is_object()) refuse_damaged(file, "its header is not a JSON object");
  return entries;
}

// The entry's list of whole numbers, each small enough to add the header's length to.
std::optional<std::vector<int64_t>> counts_in(const Entries& entry, const char* key) {
  constexpr uint64_t largest = std::numeric_limits<int64_t>::max() / 2;
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Entries& count : *list) {
    if (!count.is_number_unsigned() || count.get<uint64_t>() > largest) return std::nullopt;
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

// Empty if the product overflows.
std::optional<int64_t> bytes_of(const TensorInfo& info) {
  int64_t bytes = size_of(info.dtype);
  for (const int64_t extent : info.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return std::nullopt;
  }
  return bytes;
}

StoredTensor parse_tensor(const File& file, const std::string& name, const Entries& entry, int64_t start) {
  const auto type = entry.find("dtype");
  const auto shape = counts_in(entry, "shape");
  const auto offsets = counts_in(entry, "data_offsets");
  if (type == entry.end() || !type->is_string()) refuse_damaged(file, name + " has no dtype");
  if (!shape) refuse_damaged(file, name + " has no valid shape");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) {
    refuse_damaged(file, name + " has no valid data_offsets");
  }
  StoredTensor tensor{.info = {.name = name, .shape = *shape},
                      .type = type->get<std::string>(),
                      .place = Range{offsets->front(), offsets->back()}.shifted(start)};
  for (const auto& [spelling, dtype] : convertible_types) {
    if (spelling != tensor.type) continue;
    tensor.info.dtype = dtype;
    tensor.convertible = true;
  }
  if (tensor.convertible && bytes_of(tensor.info) != tensor.place.size()) {
    refuse_damaged(file, fmt::format("{} takes {} bytes, which does not fit {} of shape [{}]", name,
                                     tensor.place.size(), tensor.type, fmt::join(*shape, ", ")));
  }
  return tensor;
}

std::map<std::string, std::string> parse_metadata(const File& file, const Entries& entry) {
  if (entry.is_null()) return {};
  if (!entry.is_object() ||
      !std::all_of(entry.begin(), entry.end(), [](const Entries& value) { return value.is_string(); })) {
    refuse_damaged(file, "its metadata is not a map of strings");
  }
  return entry.get<std::map<std::string, std::string>>();
}

void check_tensors_fill_file(const File& file, const SafetensorsHeader& header, int64_t start) {
  std::vector<const StoredTensor*> tensors;
  tensors.reserve(header.tensors.size());
  for (const auto& [name, tensor] : header.tensors) tensors.push_back(&tensor);
  std::sort(tensors.begin(), tensors.end(), [](const StoredTensor* left, const StoredTensor* right) {
    return std::pair(left->place.begin, left->place.end) < std::pair(right->place.begin, right->place.end);
  });
  int64_t next = start;
  for (const StoredTensor* tensor : tensors) {
    if (tensor->place.begin < next) refuse_damaged(file, tensor->info.name + " overlaps another tensor");
    if (tensor->place.begin > next) refuse_damaged(file, "there is a gap before " + tensor->info.name);
    next = tensor->place.end;
  }
  if (next > file.size()) refuse_short(file, next);
  if (next < file.size())
    refuse_damaged(file, fmt::format("{} bytes follow its last tensor", file.size() - next));
}

std::string_view spelling_of(DType dtype) {
  const auto* found = std::find_if(convertible_types.begin(), convertible_types.end(),
                                   [&](const auto& type) { return type.second == dtype; });
  TROUPE_ASSERT(found != convertible_types.end());
  return found->first;
}

// The first number in a type's name, as in "BF16" and "F8_E4M3". "BOOL" has none.
int bits_of(std::string_view type) {
  int bits = 8;
  type.remove_prefix(std::min(type.find_first_of("123456789"), type.size()));
  std::from_chars(type.begin(), type.end(), bits);
  return bits;
}

}  // namespace

int64_t TensorInfo::bytes() const {
  const std::optional<int64_t> product = bytes_of(*this);
  TROUPE_ASSERT(product && *product >= 0);
  return *product;
}

Box TensorInfo::whole() const {
  const int64_t width = shape.empty() ? 1 : shape.back();
  return {{0, width == 0 ? 0 : bytes() / size_of(dtype) / width}, {0, width}};
}

std::vector<RawTensor> as_raw(const std::vector<TensorInfo>& tensors) {
  std::vector<RawTensor> raw;
  raw.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors)
    raw.push_back({tensor.name, std::string(spelling_of(tensor.dtype)), tensor.shape, tensor.bytes()});
  return raw;
}

std::vector<Box> row_blocks(const TensorInfo& tensor) {
  constexpr int64_t elements_at_once = 1 << 20;
  if (tensor.bytes() == 0) return {};
  const auto [rows, cols] = tensor.whole();
  const int64_t height = std::max<int64_t>(1, elements_at_once / cols.size());
  std::vector<Box> blocks;
  for (Range next{0, height}; next.begin < rows.end; next = next.shifted(height))
    blocks.push_back({next.within(rows), cols});
  return blocks;
}

SafetensorsHeader read_safetensors_header(const File& file) {
  refuse_pointer(file);
  const std::string text = read_text(file);
  const Entries entries = parse_entries(file, text);

  const int64_t start = length_bytes + std::ssize(text);
  SafetensorsHeader header;
  for (const auto& [name, entry] : entries.get_ref<const Entries::object_t&>()) {
    if (name == metadata_key) {
      header.metadata = parse_metadata(file, entry);
    } else {
      header.tensors.emplace(name, parse_tensor(file, name, entry, start));
    }
  }
  check_tensors_fill_file(file, header, start);
  return header;
}

std::string encode_safetensors_header(std::vector<RawTensor> tensors,
                                      const std::map<std::string, std::string>& metadata) {
  // Wider types first, after a padded header: every element is then aligned for readers that map the file.
  std::stable_sort(tensors.begin(), tensors.end(), [](const RawTensor& left, const RawTensor& right) {
    return bits_of(left.type) > bits_of(right.type);
  });
  Entries entries = Entries::object();
  if (!metadata.empty()) entries[metadata_key] = metadata;
  int64_t next = 0;
  for (const RawTensor& tensor : tensors) {
    TROUPE_ASSERT(tensor.name != metadata_key && !entries.contains(tensor.name));
    const int64_t begin = std::exchange(next, next + tensor.bytes);
    entries[tensor.name] = {{"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {begin, next}}};
  }
  std::string text = entries.dump();
  const int64_t length = round_up(std::ssize(text), length_bytes);
  if (length > largest_safetensors_header) {
    throw InputError("{} tensors need a safetensors header of {} bytes, and the limit is {}", tensors.size(),
                     length, largest_safetensors_header);
  }
  text.resize(length, ' ');
  const auto prefix = std::bit_cast<std::array<char, length_bytes>>(length);
  return std::string(prefix.begin(), prefix.end()) + text;
}

}  // namespace troupe
