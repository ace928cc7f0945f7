#include "model/weights/merge.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/cpu/cpu_device.hpp"
#include "core/error.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "model/families/families.hpp"
#include "model/weights/model_folder.hpp"

namespace troupe {
namespace {

struct Matrix {
  Matrix(StartingWeights& weights, const std::string& name, const Box& box)
      : values(box.size()), view(View::matrix(values.data(), DType::f32, box.rows.size(), box.cols.size())) {
    weights.read(name, box, view);
  }

  std::vector<float> values;
  View view;
};

class Merger {
 public:
  Merger(StartingWeights& weights, const Adapter& adapter, int threads)
      : weights_(weights),
        adapter_(adapter),
        device_({.threads = threads}),
        stream_(device_.make_stream("merge")) {}

  void write(const Parameter& parameter, const TensorInfo& tensor, const TensorFiles& files) {
    const std::string name(plain_name(tensor.name));
    const bool is_adapted = parameter.is_linear() && adapter_.adapted.contains(module_of(name));
    const DType dtype = files.info(name).dtype;
    const float limit = dtype == DType::f16 ? 65504 : std::numeric_limits<float>::max();
    for (const Box& block : row_blocks(tensor)) {
      const Matrix rows(weights_, tensor.name, block);
      if (is_adapted)
        add_branch(module_of(name), parameter.role == Parameter::Role::transposed_linear, block, rows.view);
      if (!std::ranges::all_of(rows.values, [&](float value) { return std::abs(value) <= limit; })) {
        throw InputError("the merged {} is not finite in {}; check the adapter, or use save_dtype float32",
                         name, name_of(dtype));
      }
      files.write(name, block, rows.view);
    }
  }

 private:
  // rows += scale · B·A, or its transpose.
  void add_branch(const std::string& module, bool transposed, const Box& block, View rows) {
    const std::string name = std::string(adapter_prefix) + module;
    const Range rank{0, adapter_.rank};
    Matrix a(weights_, name + ".lora_A.weight", {rank, transposed ? block.rows : block.cols});
    const Matrix b(weights_, name + ".lora_B.weight", {transposed ? block.cols : block.rows, rank});
    for (float& value : a.values) value *= static_cast<float>(adapter_.scale);
    kernels_.launch(*stream_, kernel::Matmul{.a = transposed ? a.view : b.view,
                                             .transpose_a = transposed,
                                             .b = transposed ? b.view : a.view,
                                             .transpose_b = transposed,
                                             .c = rows,
                                             .accumulate = true});
    stream_->synchronize();
  }

  StartingWeights& weights_;
  const Adapter& adapter_;
  CpuDevice device_;
  CpuKernels kernels_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace

void merge_adapter(const MergeRequest& request, const std::filesystem::path& folder) {
  const ModelConfig base = ModelConfig::read(request.sources.model / "config.json");
  ModelConfig config = config_under_adapter(base, request.sources.adapter);
  const PeftAdapter peft = read_adapter(request.sources.adapter, config);
  const Adapter& adapter = peft.adapter;
  const Parameters adapted = parameters_of(make_model(config, adapter));
  StartingWeights weights(config, adapted, request.sources);
  const auto [fresh, unused] =
      weights.check({.vocabulary = vocabulary_size_of(config) != vocabulary_size_of(base)});
  if (!request.allow_unused_weights) refuse_unused(unused, base, request.sources.model);
  if (!request.allow_other_base && !peft.base_fingerprint.empty())
    peft.check_base(fingerprint_of(TensorFiles(request.sources.model)), request.model_name);
  if (!fresh.empty()) {
    throw InputError("neither the model nor the adapter in {} has {}; it was saved without its head",
                     request.sources.adapter.string(), fresh[0]);
  }

  if (std::ranges::any_of(adapted.all, [](const Parameter& parameter) { return !parameter.copy_of.empty(); }))
    config = config.with({{"tie_word_embeddings", false}});
  const Parameters whole = parameters_of(make_model(config));
  outline_of_model(read_companions(request.sources, request.tokenizer), config, whole, request.dtype)
      .lay_out(folder);

  const TensorFiles files(folder, TensorFiles::Access::write);
  Merger merger(weights, adapter, request.threads);
  std::set<std::string_view> written;
  for (const Parameter& parameter : adapted.all) {
    if (parameter.is_factor()) continue;
    for (const Piece& piece : parameter.pieces) {
      if (written.insert(piece.tensor.name).second) merger.write(parameter, piece.tensor, files);
    }
  }
  files.sync();
}

}  // namespace troupe
