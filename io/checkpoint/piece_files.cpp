#include "io/checkpoint/piece_files.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/error.hpp"
#include "io/checksum.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::string name_of(const SavedPiece& piece) {
  return fmt::format("{}/{}/{},{}", piece.state, piece.tensor, piece.box.rows.begin, piece.box.cols.begin);
}

std::vector<int64_t> shape_of(const SavedPiece& piece) {
  return {piece.box.rows.size(), piece.box.cols.size()};
}

// The box as seen from the corner of another.
Box relative_to(const Box& box, const Box& frame) {
  return {box.rows.shifted(-frame.rows.begin), box.cols.shifted(-frame.cols.begin)};
}

std::vector<TensorInfo> tensors_of(std::span<const SavedPiece> pieces) {
  std::vector<TensorInfo> tensors;
  for (const SavedPiece& piece : pieces) tensors.push_back({name_of(piece), DType::f32, shape_of(piece)});
  return tensors;
}

SafetensorsFile create(const fs::path& path, std::span<const SavedPiece> pieces) {
  SafetensorsFile::create(path, tensors_of(pieces));
  return SafetensorsFile(path, SafetensorsFile::Access::write);
}

}  // namespace

fs::path piece_file(const fs::path& folder, int64_t writer) {
  return folder / fmt::format("rank-{:05}.safetensors", writer);
}

PieceWriter::PieceWriter(const fs::path& folder, int64_t writer, std::span<const SavedPiece> pieces)
    : file_(create(piece_file(folder, writer), pieces)) {}

void PieceWriter::lay_out(const File& file, std::span<const SavedPiece> pieces) {
  const std::string header = encode_safetensors_header(as_raw(tensors_of(pieces)), {});
  int64_t bytes = std::ssize(header);
  for (const SavedPiece& piece : pieces) bytes += piece.box.size() * size_of(DType::f32);
  file.write(0, header.data(), std::ssize(header));
  if (::ftruncate(file.descriptor(), bytes) != 0)
    throw RunError("cannot give {} a size of {} bytes: {}", file.path().string(), bytes, system_reason());
}

uint64_t PieceWriter::write(const SavedPiece& piece, View values) const {
  file_.write(name_of(piece), relative_to(piece.box, piece.box), values);
  return checksum_of(values);
}

PieceReader::PieceReader(fs::path folder, std::span<const SavedPiece> pieces) : folder_(std::move(folder)) {
  for (const SavedPiece& piece : pieces) {
    Pieces& of_tensor = pieces_[{piece.state, piece.tensor}];
    of_tensor.by_first_row.emplace(piece.box.rows.begin, piece);
    of_tensor.most_rows = std::max(of_tensor.most_rows, piece.box.rows.size());
  }
}

PieceReader::PieceReader(const std::map<int64_t, int>& descriptors_by_writer,
                         std::span<const SavedPiece> pieces)
    : PieceReader("the snapshot", pieces) {
  for (const auto& [writer, descriptor] : descriptors_by_writer)
    files_.try_emplace(writer, File::duplicate(descriptor, fmt::format("rank {}'s snapshot", writer)));
}

const SafetensorsFile& PieceReader::file_of(const SavedPiece& piece) {
  return files_.try_emplace(piece.writer, piece_file(folder_, piece.writer)).first->second;
}

void PieceReader::verify(const std::function<void(int64_t, int64_t)>& on_progress) {
  std::vector<std::reference_wrapper<const SavedPiece>> all;
  for (const auto& [key, of_tensor] : pieces_) {
    for (const auto& [row, piece] : of_tensor.by_first_row) all.emplace_back(piece);
  }
  int64_t total = 0;
  for (const SavedPiece& piece : all) {
    // The buffer below is sized by the manifest, so the file has to bear that out first.
    const SafetensorsFile& file = file_of(piece);
    if (file.info(name_of(piece)).shape != shape_of(piece))
      throw InputError("{} is damaged: {} has another shape in the manifest", file.path().string(),
                       name_of(piece));
    total += piece.box.size() * size_of(DType::f32);
  }
  int64_t done = 0;
  std::vector<float> buffer;
  for (const SavedPiece& piece : all) {
    buffer.resize(std::max<size_t>(buffer.size(), piece.box.size()));
    const View values = View::vector(buffer.data(), DType::f32, piece.box.size());
    const SafetensorsFile& file = file_of(piece);
    file.read(name_of(piece), relative_to(piece.box, piece.box), values);
    if (checksum_of(values) != piece.checksum)
      throw InputError("{} is damaged: the checksum of {} is wrong", file.path().string(), name_of(piece));
    done += values.bytes();
    if (on_progress) on_progress(done, total);
  }
}

void PieceReader::read(const std::string& state, const std::string& tensor, const Box& box, View to) {
  const View rows = to.reshaped(box.rows.size(), box.cols.size());
  int64_t found = 0;
  std::vector<std::byte> buffer;
  const auto& [pieces, most_rows] = pieces_[{state, tensor}];
  for (auto entry = pieces.upper_bound(box.rows.begin - most_rows);
       entry != pieces.end() && entry->first < box.rows.end; ++entry) {
    const SavedPiece& piece = entry->second;
    const Box shared{box.rows.within(piece.box.rows), box.cols.within(piece.box.cols)};
    if (shared.size() == 0) continue;
    buffer.resize(shared.size() * size_of(to.dtype));
    const View values = View::matrix(buffer.data(), to.dtype, shared.rows.size(), shared.cols.size());
    file_of(piece).read(name_of(piece), relative_to(shared, piece.box), values);
    const Box place = relative_to(shared, box);
    for (int64_t row = 0; row < values.rows; ++row) {
      const View from = values.row_range({row, row + 1});
      std::memcpy(rows.row_range(Range{row, row + 1}.shifted(place.rows.begin)).col_range(place.cols).data,
                  from.data, from.bytes());
    }
    found += shared.size();
  }
  if (found != box.size()) throw InputError("{} lacks part of the {} of {}", folder_.string(), state, tensor);
}

}  // namespace troupe
