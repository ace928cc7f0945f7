// The safetensors files of a checkpoint: one for each rank that wrote, with its pieces in f32.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <span>

#include "core/saved_state.hpp"
#include "io/weights/safetensors_file.hpp"

namespace troupe {

constexpr const char* weights_state = "weights";
inline constexpr std::array moment_states{"first_moment", "second_moment"};

std::filesystem::path piece_file(const std::filesystem::path& folder, int64_t writer);

// One writer's file.
class PieceWriter {
 public:
  // Reserves the space. Throws RunError.
  PieceWriter(const std::filesystem::path& folder, int64_t writer, std::span<const SavedPiece> pieces);

  // Gives an empty file its header and its size, and takes no space for the pieces yet.
  static void lay_out(const File& file, std::span<const SavedPiece> pieces);
  explicit PieceWriter(File laid_out) : file_(std::move(laid_out)) {}

  // Returns the checksum.
  uint64_t write(const SavedPiece& piece, View values) const;
  void sync() const { file_.sync(); }

 private:
  SafetensorsFile file_;
};

// Reads any box of a tensor, whatever the boxes that were stored. Its calls throw InputError, naming the
// file.
class PieceReader {
 public:
  PieceReader(std::filesystem::path folder, std::span<const SavedPiece> pieces);
  // Of a snapshot, whose files are open.
  PieceReader(const std::map<int64_t, int>& descriptors_by_writer, std::span<const SavedPiece> pieces);

  // Compares every piece with its checksum. The callback may be empty.
  void verify(const std::function<void(int64_t bytes_done, int64_t bytes_total)>& on_progress = {});

  // Into contiguous host memory of any floating-point type.
  void read(const std::string& state, const std::string& tensor, const Box& box, View to);

 private:
  // Those of one state of one tensor.
  struct Pieces {
    std::multimap<int64_t, SavedPiece> by_first_row;
    int64_t most_rows = 0;
  };

  const SafetensorsFile& file_of(const SavedPiece& piece);

  const std::filesystem::path folder_;
  std::map<std::pair<std::string, std::string>, Pieces> pieces_;  // By state and tensor.
  std::map<int64_t, SafetensorsFile> files_;
};

}  // namespace troupe
