// The only file that includes cuDNN's frontend, which takes a minute to compile.
#include <cudnn_frontend.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <unordered_map>

#include "core/error.hpp"
#include "kernels/cuda/cudnn/library.hpp"

// The frontend declares this and looks up every function in it. It is written once, by load().
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace troupe::cuda::cudnn {
namespace {

namespace frontend = cudnn_frontend;
using frontend::DataType_t;
using frontend::graph::Graph;
using Tensor = std::shared_ptr<frontend::graph::Tensor_attributes>;

constexpr const char* library_name = "libcudnn.so.9";

// Earlier versions have no packed rows on SM8x, and can read an uninitialised workspace on Hopper.
constexpr size_t oldest_version = 91801;

// The numbers by which a graph's tensors are bound. The frontend numbers its own tensors from 1.
constexpr int64_t operand_id(int index) { return 1000 + index; }
constexpr int64_t offsets_id(int index) { return operand_id(operand::count) + index; }
constexpr int64_t query_lengths_id = offsets_id(operand::count);
constexpr int64_t key_lengths_id = query_lengths_id + 1;

// The library stays loaded, as the frontend keeps the addresses of its functions.
bool load() {
  static const bool loaded = [] {
    frontend::cudnn_dlhandle = dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
    return frontend::cudnn_dlhandle != nullptr;
  }();
  return loaded;
}

std::string spelled(size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

void require_library() {
  if (!load()) throw Refusal(fmt::format("{} is not on the library path", library_name));
  const size_t version = frontend::detail::get_backend_version();
  if (version < oldest_version)
    throw Refusal(fmt::format("cuDNN {} is older than {}", spelled(version), spelled(oldest_version)));
}

// The frontend's messages go on to list every engine's complaint.
std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

void require(frontend::error_t status, std::string_view failure) {
  if (status.is_bad()) throw Refusal(fmt::format("{} ({})", failure, first_line(status.get_message())));
}

// The frontend reports some failures by exceptions of its own.
template <class Action>
auto refusing(const Action& action) {
  try {
    return action();
  } catch (const Refusal&) {
    throw;
  } catch (const std::exception& error) {
    throw Refusal(fmt::format("cuDNN failed ({})", first_line(error.what())));
  }
}

DataType_t type_of(DType dtype) {
  if (dtype == DType::f32) return DataType_t::FLOAT;
  return dtype == DType::bf16 ? DataType_t::BFLOAT16 : DataType_t::HALF;
}

Tensor table(Graph& graph, int64_t id, int64_t size, DataType_t type) {
  return graph.tensor(frontend::graph::Tensor_attributes()
                          .set_uid(id)
                          .set_dim({size, 1, 1, 1})
                          .set_stride({1, 1, 1, 1})
                          .set_data_type(type));
}

// cuDNN sees every operand as [documents, heads, longest, head size]. The offsets then replace the first
// stride.
void describe(Graph& graph, const GraphShape& shape, int index, const Tensor& tensor) {
  const Layout& layout = shape.layout;
  const int64_t documents = shape.capacity.documents;
  const int64_t longest = shape.capacity.longest;
  const int64_t stride = layout.strides[index];
  tensor->set_uid(operand_id(index))
      .set_data_type(type_of(layout.dtype_of(index)))
      .set_dim({documents, layout.heads_of(index), longest, layout.head_size_of(index)});
  if (index == operand::log_sum && shape.padded_log_sum) {
    tensor->set_stride({layout.heads * longest, longest, 1, 1});
  } else {
    tensor->set_stride({longest * stride, layout.head_size_of(index), stride, 1})
        .set_ragged_offset(table(graph, offsets_id(index), documents + 1, DataType_t::INT64));
  }
}

// The attributes of the two directions are unrelated types with the same setters.
template <class Attributes>
Attributes masked_and_scaled(Graph& graph, const GraphShape& shape) {
  Attributes attributes;
  attributes.set_attn_scale(shape.layout.scale)
      .set_causal_mask(shape.layout.causal)
      .set_padding_mask(true)
      .set_seq_len_q(table(graph, query_lengths_id, shape.capacity.documents, DataType_t::INT32))
      .set_seq_len_kv(table(graph, key_lengths_id, shape.capacity.documents, DataType_t::INT32));
  // The bound counts the query's own key, as a window does.
  if (shape.layout.window > 0) attributes.set_diagonal_band_left_bound(static_cast<int>(shape.layout.window));
  return attributes;
}

void add_forward(Graph& graph, const GraphShape& shape, PerOperand<Tensor>& tensors) {
  auto attributes = masked_and_scaled<frontend::graph::SDPA_attributes>(graph, shape);
  // Left to itself, the frontend picks an implementation by the mask and by cuDNN's version.
  attributes.set_generate_stats(true).set_implementation(frontend::AttentionImplementation_t::COMPOSITE);
  const auto results =
      graph.sdpa(tensors[operand::query], tensors[operand::key], tensors[operand::value], attributes);
  tensors[operand::output] = results[0];
  tensors[operand::log_sum] = results[1];
}

void add_backward(Graph& graph, const GraphShape& shape, PerOperand<Tensor>& tensors) {
  auto attributes = masked_and_scaled<frontend::graph::SDPA_backward_attributes>(graph, shape);
  attributes.set_deterministic_algorithm(shape.deterministic);
  if (!shape.padded_log_sum)
    attributes.set_max_total_seq_len_q(shape.capacity.tokens).set_max_total_seq_len_kv(shape.capacity.tokens);
  const auto results = graph.sdpa_backward(
      tensors[operand::query], tensors[operand::key], tensors[operand::value], tensors[operand::output],
      tensors[operand::output_gradient], tensors[operand::log_sum], attributes);
  tensors[operand::query_gradient] = results[0];
  tensors[operand::key_gradient] = results[1];
  tensors[operand::value_gradient] = results[2];
}

std::unique_ptr<Graph> make_graph(const GraphShape& shape, int architecture) {
  const Layout& layout = shape.layout;
  auto graph = std::make_unique<Graph>();
  graph->set_io_data_type(type_of(layout.dtype))
      .set_intermediate_data_type(DataType_t::FLOAT)
      .set_compute_data_type(DataType_t::FLOAT)
      .set_sm_version(architecture);

  PerOperand<Tensor> tensors;
  for (int index = 0; index < layout.operands(); ++index) {
    if (layout.writes(index)) continue;
    tensors[index] = graph->tensor(frontend::graph::Tensor_attributes());
    describe(*graph, shape, index, tensors[index]);
  }
  layout.backward ? add_backward(*graph, shape, tensors) : add_forward(*graph, shape, tensors);
  for (int index = 0; index < layout.operands(); ++index) {
    if (!layout.writes(index)) continue;
    tensors[index]->set_output(true);
    describe(*graph, shape, index, tensors[index]);
  }
  require(graph->validate(), "cuDNN's frontend refuses the graph");
  return graph;
}

// Without a handle, the graph must have device properties.
void choose_engine(Graph& graph, const GraphShape& shape, cudnnHandle_t handle) {
  require(graph.build_operation_graph(handle), "cuDNN refuses the graph");
  require(graph.create_execution_plans({frontend::HeurMode_t::A, frontend::HeurMode_t::FALLBACK}),
          "cuDNN has no engine for the graph");
  require(graph.check_support(), "cuDNN fails the graph in its support check");
  if (graph.deselect_workspace_greater_than(shape.workspace_limit).check_support().is_bad())
    throw Refusal(fmt::format("cuDNN would need over {} MiB of workspace", shape.workspace_limit >> 20));
}

// Returns the bytes of the workspace.
int64_t compile(Graph& graph) {
  require(graph.build_plans(), "cuDNN cannot compile the graph");
  int64_t bytes = 0;
  require(graph.get_workspace_size(bytes), "cuDNN gives no workspace size");
  return bytes;
}

std::unique_ptr<Graph> choose_engine_for(const GraphShape& shape, int architecture,
                                         std::string_view properties) {
  require_library();
  const auto device = std::make_shared<frontend::DeviceProperties>();
  require(device->deserialize({properties.begin(), properties.end()}),
          "cuDNN cannot read the device properties");
  std::unique_ptr<Graph> graph = make_graph(shape, architecture);
  graph->set_device_properties(device);
  choose_engine(*graph, shape, nullptr);
  return graph;
}

class FrontendPlan final : public Plan {
 public:
  FrontendPlan(const GraphShape& shape, int architecture, cudnnHandle_t handle)
      : graph_(make_graph(shape, architecture)), handle_(handle) {
    choose_engine(*graph_, shape, handle);
    workspace_bytes_ = compile(*graph_);
    for (int64_t id = operand_id(0); id <= key_lengths_id; ++id) addresses_[id] = nullptr;
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  // The frontend looks up only the tensors that the graph has.
  void run(const Bindings& bindings) override {
    for (int index = 0; index < operand::count; ++index) {
      addresses_[operand_id(index)] = bindings.operands[index];
      addresses_[offsets_id(index)] = bindings.offsets[index];
    }
    addresses_[query_lengths_id] = addresses_[key_lengths_id] = bindings.lengths;
    frontend::error_t status = graph_->execute(handle_, addresses_, bindings.workspace);
    if (status.is_bad())
      throw RunError("cuDNN could not run attention: {}", first_line(status.get_message()));
  }

 private:
  std::unique_ptr<Graph> graph_;
  cudnnHandle_t handle_;
  int64_t workspace_bytes_ = 0;
  std::unordered_map<int64_t, void*> addresses_;
};

class FrontendPlanner final : public Planner {
 public:
  FrontendPlanner(int gpu, int architecture, cudaStream_t stream) : gpu_(gpu), architecture_(architecture) {
    select_gpu();
    cudnnHandle_t handle = nullptr;
    cudnnStatus_t status = frontend::detail::create_handle(&handle);
    if (status == CUDNN_STATUS_SUCCESS) {
      handle_.reset(handle);
      status = frontend::detail::set_stream(handle, stream);
    }
    if (status != CUDNN_STATUS_SUCCESS)
      throw Refusal(fmt::format("cuDNN does not start ({})", frontend::detail::get_error_string(status)));
  }

  std::unique_ptr<Plan> plan(const GraphShape& shape) override {
    select_gpu();
    return refusing([&] { return std::make_unique<FrontendPlan>(shape, architecture_, handle_.get()); });
  }

 private:
  struct DestroyHandle {
    void operator()(cudnnHandle_t handle) const { frontend::detail::destroy_handle(handle); }
  };

  void select_gpu() const {
    if (const cudaError_t status = cudaSetDevice(gpu_); status != cudaSuccess)
      throw Refusal(fmt::format("cuDNN cannot use GPU {} ({})", gpu_, cudaGetErrorString(status)));
  }

  int gpu_;
  int architecture_;
  std::unique_ptr<cudnnContext, DestroyHandle> handle_;
};

}  // namespace

std::unique_ptr<Planner> make_planner(int gpu, int architecture, cudaStream_t stream) {
  return refusing([&] {
    require_library();
    return std::make_unique<FrontendPlanner>(gpu, architecture, stream);
  });
}

void check_support(const GraphShape& shape, int architecture, std::string_view properties) {
  refusing([&] { choose_engine_for(shape, architecture, properties); });
}

int64_t check_compilation(const GraphShape& shape, int architecture, std::string_view properties) {
  return refusing([&] { return compile(*choose_engine_for(shape, architecture, properties)); });
}

std::string library_version() { return load() ? spelled(frontend::detail::get_backend_version()) : ""; }

}  // namespace troupe::cuda::cudnn
