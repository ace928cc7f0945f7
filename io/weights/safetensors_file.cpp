#include "io/weights/safetensors_file.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "core/error.hpp"

namespace troupe {
namespace {

// Bounds the conversion buffer, at 1 MiB or less.
constexpr int64_t elements_per_run = 1 << 18;

File open_existing(const std::filesystem::path& path, SafetensorsFile::Access access) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) {
    throw InputError("cannot open {}: {}", path.string(), error ? error.message() : "it is not a plain file");
  }
  return {path, access == SafetensorsFile::Access::read ? File::Mode::read : File::Mode::update};
}

// The elements in one row of the tensor, once the box is known to lie inside it.
int64_t checked_width(const File& file, const TensorInfo& info, const Box& box) {
  const auto [rows, cols] = info.whole();
  if (box.rows.within(rows) != box.rows || box.cols.within(cols) != box.cols) {
    throw InputError("{} in {} has shape [{}], which lacks rows [{}, {}) and columns [{}, {})", info.name,
                     file.path().string(), fmt::join(info.shape, ", "), box.rows.begin, box.rows.end,
                     box.cols.begin, box.cols.end);
  }
  return cols.size();
}

int64_t checked_place(const StoredTensor& tensor, int64_t offset, int64_t bytes) {
  TROUPE_ASSERT(offset >= 0 && offset + bytes <= tensor.place.size());
  return tensor.place.begin + offset;
}

// Calls move(offset, memory, staged) for each run of the box that is contiguous in the file. `staged` has
// the file's type, and is `memory` itself when the two types agree.
template <class Move>
void for_each_run(const File& file, const StoredTensor& tensor, const Box& box, View memory, Move move) {
  TROUPE_ASSERT(memory.contiguous() && memory.size() == box.size());
  if (box.size() == 0) return;
  const int64_t width = checked_width(file, tensor.info, box);
  const DType dtype = tensor.info.dtype;
  const int64_t stretch = box.cols.size() == width ? box.size() : box.cols.size();
  const bool converts = memory.dtype != dtype;
  std::vector<std::byte> buffer(converts ? std::min(stretch, elements_per_run) * size_of(dtype) : 0);
  for (int64_t done = 0; done < box.size();) {
    const int64_t within = done % stretch;
    const int64_t count = std::min(stretch - within, elements_per_run);
    const int64_t first = (box.rows.begin + done / stretch) * width + box.cols.begin + within;
    const View run = memory.elements({done, done + count});
    move(tensor.place.begin + first * size_of(dtype), run,
         converts ? View::vector(buffer.data(), dtype, count) : run);
    done += count;
  }
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path, Access access)
    : SafetensorsFile(open_existing(path, access)) {}

SafetensorsFile::SafetensorsFile(File file)
    : file_(std::move(file)), header_(read_safetensors_header(file_)) {}

void SafetensorsFile::create_raw(const std::filesystem::path& path, const std::vector<RawTensor>& tensors,
                                 const std::map<std::string, std::string>& metadata) {
  const std::string header = encode_safetensors_header(tensors, metadata);
  int64_t bytes = std::ssize(header);
  for (const RawTensor& tensor : tensors) bytes += tensor.bytes;

  // Unlinked rather than emptied: the old file may be open, or be a link into the hub's cache.
  ::unlink(path.c_str());
  const File file(path, File::Mode::replace);
  try {
    file.reserve(bytes);
    file.write(0, header.data(), std::ssize(header));
  } catch (const RunError&) {
    ::unlink(path.c_str());
    throw;
  }
}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> names;
  names.reserve(header_.tensors.size());
  for (const auto& [name, tensor] : header_.tensors) names.push_back(name);
  return names;
}

void SafetensorsFile::read(const std::string& name, const Box& box, View to) const {
  for_each_run(file_, stored(name), box, to, [&](int64_t offset, View run, View staged) {
    file_.read(offset, staged.data, staged.bytes());
    if (staged.dtype != run.dtype) convert(staged.data, staged.dtype, run.data, run.dtype, run.size());
  });
}

void SafetensorsFile::write(const std::string& name, const Box& box, View from) const {
  for_each_run(file_, stored(name), box, from, [&](int64_t offset, View run, View staged) {
    if (staged.dtype != run.dtype) convert(run.data, run.dtype, staged.data, staged.dtype, run.size());
    file_.write(offset, staged.data, staged.bytes());
  });
}

void SafetensorsFile::read_bytes(const std::string& name, int64_t offset, std::span<std::byte> to) const {
  file_.read(checked_place(any_stored(name), offset, std::ssize(to)), to.data(), std::ssize(to));
}

void SafetensorsFile::write_bytes(const std::string& name, int64_t offset,
                                  std::span<const std::byte> from) const {
  file_.write(checked_place(any_stored(name), offset, std::ssize(from)), from.data(), std::ssize(from));
}

const StoredTensor& SafetensorsFile::any_stored(const std::string& name) const {
  const auto found = header_.tensors.find(name);
  if (found == header_.tensors.end()) throw InputError("{} has no tensor {}", path().string(), name);
  return found->second;
}

const StoredTensor& SafetensorsFile::stored(const std::string& name) const {
  const StoredTensor& tensor = any_stored(name);
  if (!tensor.convertible) {
    throw InputError("{} in {} is stored as {}; use an unquantised model, stored as F32, BF16 or F16", name,
                     path().string(), tensor.type);
  }
  return tensor;
}

}  // namespace troupe
