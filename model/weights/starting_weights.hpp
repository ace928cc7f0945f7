// The values that a job's weights start from: a model's files under any of their spellings, an adapter's
// file, and for what neither holds, values that depend on a seed and a tensor's own coordinates alone.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>

#include "io/weights/decoded_tensors.hpp"
#include "model/model_config.hpp"
#include "model/plan/parameters.hpp"
#include "model/weights/quantiser.hpp"

namespace troupe {

struct WeightSources {
  std::filesystem::path model;
  std::filesystem::path adapter;  // May be empty.
  int64_t seed = 0;
  bool new_head = false;  // A stored classifier is of other classes, whatever its shape.
  // If given, these are read in the place of the folders' files.
  HeldFiles model_files;
  HeldFiles adapter_files;
  int threads = 1;  // For quantising.
};

class StartingWeights {
 public:
  // The parameters must outlive this. Throws InputError if the files cannot be opened.
  StartingWeights(const ModelConfig& config, const Parameters& parameters, const WeightSources& sources);

  // What may differ between the files and the model.
  struct Leeway {
    bool vocabulary = false;  // New rows are the mean of the stored ones.
    bool head = false;        // A head of another shape is newly initialised.
  };
  struct Findings {
    std::vector<std::string> fresh;   // The head's tensors that the files lack.
    std::vector<std::string> unused;  // Tensors in the files that the model neither uses nor keeps unchanged.
  };

  // Throws InputError unless every tensor can be read.
  Findings check(Leeway leeway) const;

  // Takes the name that a parameter's piece has, and contiguous host memory with the box's size. A
  // packed parameter's values are what its codes decode to.
  void read(const std::string& tensor, const Box& box, View values);

  // Writes some of the packed rows of a parameter's piece, counted from the piece's first.
  void read_packed(const Parameter& parameter, const Piece& piece, Range rows, uint8_t* bytes);

  // Whether the files hold the tensor quantised. Throws InputError if they do, but not in this scheme.
  bool has_codes(const std::string& tensor, QuantisationScheme scheme) const;

  // Fills files that TensorFiles::create laid out for some of the tensors.
  void copy_to(const TensorFiles& files);

  // The type in which most of the trained weights are stored; f32 for a new adapter.
  DType stored_dtype() const;

  // A fingerprint of the first and last row of each frozen tensor, as checkpoints of format 1 have it.
  std::string sampled_fingerprint();

 private:
  struct Origin {
    const Parameter* parameter = nullptr;
    const TensorInfo* tensor = nullptr;
    const DecodedTensors* files = nullptr;  // None if no file names the tensor.
    std::string stored_name;
    std::optional<int64_t> first_row;  // Of one expert's matrix, in a stored tensor that stacks all of them.

    const TensorInfo& stored() const { return files->info(stored_name); }
    bool fits() const;
    bool is_resized() const;
    bool is_stored_as_codes() const { return files != nullptr && !files->scheme_of(stored_name).empty(); }
    // bitsandbytes stores GPT-2's matrices as [outputs, inputs].
    bool is_turned() const {
      return parameter->role == Parameter::Role::transposed_linear && is_stored_as_codes();
    }
  };

  struct MatrixCodes {
    const CodedWeights& coded;  // Until the next call.
    int64_t start = 0;          // Where the matrix begins among its weights.
  };

  Origin find(const Parameter& parameter, const TensorInfo& tensor) const;
  Origin find_stacked(const Parameter& parameter, const TensorInfo& tensor) const;
  [[noreturn]] void refuse_shape(const Origin& origin) const;
  void check_stacks() const;
  void check_head_copy() const;
  std::vector<std::string> find_unused() const;
  void check_tied_copy(const std::string& copy) const;
  const std::vector<float>& mean_row(const Origin& origin);
  // `weights` count within one expert's matrix, or within the tensor's only one.
  MatrixCodes codes_of(const Origin& origin, int64_t matrix, Range weights);
  void read_decoded(const Origin& origin, Box box, View values);

  ModelConfig config_;
  WeightSources sources_;
  double deviation_;
  TensorFiles model_files_;
  DecodedTensors model_;
  std::optional<TensorFiles> adapter_files_;
  std::optional<DecodedTensors> adapter_;
  std::map<std::string, Origin> origins_;
  std::map<std::string, std::vector<float>> mean_rows_;
  std::optional<Quantiser> quantiser_;
  CodedWeights stored_codes_;
};

// A fingerprint of every value of a model's or an adapter's weights. It does not depend on how they are cut
// into files, or on their being stored in a wider type or packed. Of the tensors with over two dimensions it
// covers a language model's experts and convolutions. `on_progress` may be empty.
std::string fingerprint_of(
    const TensorFiles& files,
    const std::function<void(int64_t bytes_done, int64_t bytes_total)>& on_progress = {});

// Newly initialises a weight that no file holds, as transformers and PEFT do.
void draw_weights(Parameter::Role role, const TensorInfo& tensor, const Box& box, double deviation,
                  int64_t seed, View values);

}  // namespace troupe
