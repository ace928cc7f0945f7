#include "model/weights/merge.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/cpu/cpu_device.hpp"
#include "core/error.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "model/families/families.hpp"
#include "model/weights/model_folder.hpp"
#include "model/weights/stored_names.hpp"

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
  Merger(StartingWeights& weights, const Adapter& adapter, const Parameters& adapted, int threads)
      : weights_(weights),
        adapter_(adapter),
        device_({.threads = threads}),
        stream_(device_.make_stream("merge")) {
    for (const TensorInfo& tensor : adapted.tensors()) factors_[tensor.name] = tensor.whole();
  }

  void write(const Parameter& parameter, const TensorInfo& tensor, const TensorFiles& files) {
    const std::vector<std::string> spellings = spellings_of(std::string(plain_name(tensor.name)));
    const std::string& name = *std::ranges::find_if(
        spellings, [&](const std::string& spelling) { return files.contains(spelling); });
    const bool is_adapted = parameter.is_matrix() && adapter_.adapted.contains(module_of(name));
    const DType dtype = files.info(name).dtype;
    const float limit = dtype == DType::f16 ? 65504 : std::numeric_limits<float>::max();
    for (const Box& block : row_blocks(tensor)) {
      const Matrix rows(weights_, tensor.name, block);
      if (is_adapted) add_branch(module_of(name), parameter.is_transposed(), block, rows.view);
      if (parameter.is_experts()) add_expert_branches(tensor, parameter.is_transposed(), block, rows.view);
      if (!std::ranges::all_of(rows.values, [&](float value) { return std::abs(value) <= limit; })) {
        throw InputError("the merged {} is not finite in {}; check the adapter, or use save_dtype float32",
                         name, name_of(dtype));
      }
      files.write(name, block, rows.view);
    }
  }

 private:
  void add_branch(const std::string& module, bool transposed, const Box& block, View rows) {
    const std::string name = std::string(adapter_prefix) + peft_name(module);
    const Range rank{0, adapter_.rank};
    Matrix a(weights_, name + ".lora_A.weight", {rank, transposed ? block.rows : block.cols});
    const Matrix b(weights_, name + ".lora_B.weight", {transposed ? block.cols : block.rows, rank});
    add_product(adapter_.scale, b.view, a, transposed, rows);
  }

  // The tensor is a whole stack, or one expert's part of it.
  void add_expert_branches(const TensorInfo& tensor, bool transposed, const Box& block, View rows) {
    const std::optional<StackedPlace> place = stacked_place_of(tensor.name);
    const auto stack = adapter_.stacks.find(peft_name(place ? place->tensor : tensor.name));
    if (stack == adapter_.stacks.end()) return;
    const std::string name = std::string(adapter_prefix) + wrapper_of(stack->first, adapter_.stacks);
    const auto [rank, scale] = stack->second;
    const int64_t height = tensor.shape.end()[-2];
    for (int64_t matrix = block.rows.begin / height; matrix * height < block.rows.end; ++matrix) {
      const int64_t expert = place ? place->expert : matrix;
      const Range own = block.rows.shifted(-matrix * height).within({0, height});
      Matrix a(weights_, name + ".lora_A.weight",
               {Range{expert, expert + 1}.scaled(rank), transposed ? own : block.cols});
      const Range outputs = transposed ? block.cols : own.shifted(place ? place->part * height : 0);
      std::vector<float> b = expert_b(name + ".lora_B.weight", expert, outputs, rank);
      add_product(scale, View::matrix(b.data(), DType::f32, outputs.size(), rank), a, transposed,
                  rows.row_range(own.shifted(matrix * height - block.rows.begin)));
    }
  }

  // One expert's rows of B. Every expert has columns all over the tensor, so the last one read is kept.
  std::vector<float> expert_b(const std::string& name, int64_t expert, Range outputs, int64_t rank) {
    if (name != stacked_b_name_) stacked_b_.emplace(weights_, name, factors_.at(name));
    stacked_b_name_ = name;
    const int64_t experts = stacked_b_->view.cols / rank;
    std::vector<float> values(outputs.size() * rank);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = stacked_b_->values[(outputs.begin * rank + i) * experts + expert];
    return values;
  }

  // rows += scale · B·A, or its transpose.
  void add_product(double scale, View b, Matrix& a, bool transposed, View rows) {
    for (float& value : a.values) value *= static_cast<float>(scale);
    kernels_.launch(*stream_, kernel::Matmul{.a = transposed ? a.view : b,
                                             .transpose_a = transposed,
                                             .b = transposed ? b : a.view,
                                             .transpose_b = transposed,
                                             .c = rows,
                                             .accumulate = true});
    stream_->synchronize();
  }

  StartingWeights& weights_;
  const Adapter& adapter_;
  std::map<std::string, Box> factors_;  // All of each tensor in the adapter.
  std::string stacked_b_name_;
  std::optional<Matrix> stacked_b_;
  CpuDevice device_;
  CpuKernels kernels_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace

void merge_adapter(const MergeRequest& request, const std::filesystem::path& folder) {
  const ModelConfig base = ModelConfig::read(request.sources.model / "config.json");
  ModelConfig config = with_base_quantisation(config_under_adapter(base, request.sources.adapter),
                                              request.sources, request.quantisation);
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
  Merger merger(weights, adapter, adapted, request.threads);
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
