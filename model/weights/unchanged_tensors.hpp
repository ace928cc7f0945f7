// The tensors of a published model that are no part of what troupe trains, such as a vision tower's. Each
// whole model that troupe writes gets them byte for byte, or decoded if they are quantised.
#pragma once

#include <optional>

#include "io/weights/decoded_tensors.hpp"
#include "model/model_config.hpp"

namespace troupe {

// Tells such a tensor by its name.
class UnchangedNames {
 public:
  explicit UnchangedNames(const ModelConfig& config);

  bool may_have_any() const { return is_wrapper_ || is_qwen3_5_ || !sharing_layers_.empty(); }
  bool contains(std::string_view tensor) const;

 private:
  bool is_wrapper_ = false;
  bool is_qwen3_5_ = false;
  Range sharing_layers_;  // They take another layer's keys and values, and leave their own weights for those
                          // unused.
};

// It keeps their files open, so their folder may be replaced or removed. Its members throw InputError.
class UnchangedTensors {
 public:
  // Those among a model's files.
  UnchangedTensors(const std::filesystem::path& model, const HeldFiles& held, const UnchangedNames& names);
  // Those that keep_in() left in a folder.
  UnchangedTensors(const std::filesystem::path& folder, std::string checksum);

  const std::vector<RawTensor>& tensors() const { return tensors_; }
  int64_t bytes() const;
  // Whether the language model beside them is stored under older_name().
  bool lie_beside_older_names() const;

  // Fills their places in the files that are laid out in a folder. Every copy must have the bytes of the
  // first.
  void copy_to(const std::filesystem::path& folder);

  // Gives them a new folder of their own, and returns their checksum. If an `earlier` such folder is still
  // sound, the two share its files by hard links.
  std::string keep_in(const std::filesystem::path& folder, const std::filesystem::path& earlier);

 private:
  // Reads the tensors, and writes them into `target` if there is one. Returns their checksum.
  std::string stream_to(const TensorFiles* target) const;
  bool link(const std::filesystem::path& earlier, const std::filesystem::path& folder) const;

  const TensorFiles files_;
  const DecodedTensors decoded_{files_};
  std::vector<RawTensor> tensors_;
  std::string checksum_;  // Empty before the first copy.
};

}  // namespace troupe
