// The stand-in's cuDNN, in the place of its frontend. A plan reaches each element as cuDNN is documented to,
// through the tables and the graph's strides, and works out attention in plain loops.
#include <cmath>
#include <csignal>
#include <numeric>

#include "core/cuda/cuda_calls.hpp"
#include "kernels/cuda/cudnn/library.hpp"
#include "tests/standin/libraries/standin.hpp"

namespace troupe::cuda::cudnn {
namespace {

using standin::Fault;
using Row = std::vector<float>;

float dot(const Row& a, const Row& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F); }

void add_scaled(Row& sum, float factor, const Row& row) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * row[i];
}

class Document {
 public:
  Document(const GraphShape& shape, const Bindings& bindings, int64_t index, const standin::Options& options)
      : shape_(shape),
        layout_(shape.layout),
        bindings_(bindings),
        index_(index),
        length_(bindings.lengths[index]),
        options_(options) {}

  void run() const {
    const int64_t group = layout_.heads / layout_.key_value_heads;
    for (int64_t key_head = 0; key_head < layout_.key_value_heads; ++key_head) {
      Group sums{rows_of(operand::key, key_head), rows_of(operand::value, key_head),
                 std::vector(length_, Row(layout_.head_size)), std::vector(length_, Row(layout_.head_size))};
      for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
        for (int64_t query = 0; query < length_; ++query)
          layout_.backward ? differentiate(head, query, sums) : attend(head, query, sums);
      }
      for (int64_t key = 0; layout_.backward && key < length_; ++key) {
        write(operand::key_gradient, key_head, key, sums.key_gradients[key]);
        write(operand::value_gradient, key_head, key, sums.value_gradients[key]);
      }
    }
  }

 private:
  struct Group {
    std::vector<Row> keys;
    std::vector<Row> values;
    std::vector<Row> key_gradients;
    std::vector<Row> value_gradients;
  };

  void attend(int64_t head, int64_t position, const Group& group) const {
    const Row query = read(operand::query, head, position);
    const Range seen = keys_seen_by(position);
    std::vector<double> weights;
    for (int64_t key = seen.begin; key < seen.end; ++key)
      weights.push_back(std::exp(double{score(query, group.keys[key])}));
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    Row output(layout_.head_size);
    for (int64_t key = seen.begin; key < seen.end; ++key)
      add_scaled(output, static_cast<float>(weights[key - seen.begin] / sum), group.values[key]);
    write(operand::output, head, position, output);
    write(operand::log_sum, head, position, {static_cast<float>(std::log(sum))});
  }

  void differentiate(int64_t head, int64_t position, Group& group) const {
    const Row query = read(operand::query, head, position);
    const Row incoming = read(operand::output_gradient, head, position);
    const float mean = dot(incoming, read(operand::output, head, position));
    const float log_sum = read(operand::log_sum, head, position)[0];
    const Range seen =
        options_.has(Fault::cudnn_wrong) && position == length_ - 1 ? Range{} : keys_seen_by(position);
    Row gradient(layout_.head_size);
    for (int64_t key = seen.begin; key < seen.end; ++key) {
      const float weight = std::exp(score(query, group.keys[key]) - log_sum);
      const float slope = weight * (dot(incoming, group.values[key]) - mean) * layout_.scale;
      add_scaled(gradient, slope, group.keys[key]);
      add_scaled(group.key_gradients[key], slope, query);
      add_scaled(group.value_gradients[key], weight, incoming);
    }
    write(operand::query_gradient, head, position, gradient);
  }

  float score(const Row& query, const Row& key) const { return dot(query, key) * layout_.scale; }

  Range keys_seen_by(int64_t query) const {
    const int64_t window = layout_.window + (options_.has(Fault::cudnn_window_too_wide) ? 1 : 0);
    return Range{layout_.window > 0 ? query + 1 - window : 0, layout_.causal ? query + 1 : length_}.within(
        {0, length_});
  }

  View place_of(int operand, int64_t head, int64_t position) const {
    const int64_t size = layout_.head_size_of(operand);
    const bool strays = operand == operand::query && options_.has(Fault::cudnn_ignores_strides);
    const int64_t stride = strays ? layout_.cols_of(operand) : layout_.strides[operand];
    const int64_t first = operand == operand::log_sum && shape_.padded_log_sum
                              ? (index_ * layout_.heads + head) * shape_.capacity.longest + position
                              : bindings_.offsets[operand][index_] + position * stride + head * size;
    return View::vector(bindings_.operands[operand], layout_.dtype_of(operand), 0)
        .elements({first, first + size});
  }

  Row read(int operand, int64_t head, int64_t position) const {
    const View place = place_of(operand, head, position);
    Row row(place.size());
    convert(place.data, place.dtype, row.data(), DType::f32, place.size());
    return row;
  }

  std::vector<Row> rows_of(int operand, int64_t head) const {
    std::vector<Row> rows(length_);
    for (int64_t position = 0; position < length_; ++position) rows[position] = read(operand, head, position);
    return rows;
  }

  void write(int operand, int64_t head, int64_t position, const Row& row) const {
    const View place = place_of(operand, head, position);
    convert(row.data(), DType::f32, place.data, place.dtype, place.size());
  }

  const GraphShape& shape_;
  const Layout& layout_;
  const Bindings& bindings_;
  const int64_t index_;
  const int64_t length_;
  const standin::Options& options_;
};

class StandinPlan final : public Plan {
 public:
  StandinPlan(const GraphShape& shape, cudaStream_t stream) : shape_(shape), stream_(stream) {}

  int64_t workspace_bytes() const override { return 4096; }

  void run(const Bindings& bindings) override {
    const standin::Options options = standin::options();
    if (options.has(Fault::cudnn_crashes)) std::raise(SIGKILL);
    standin::enqueue(stream_, "cuDNN's attention", [shape = shape_, bindings, options] {
      if (options.has(Fault::cudnn_hangs)) standin::hang_forever();
      if (options.has(Fault::cudnn_faults)) return standin::fail_context("cuDNN met an illegal address");
      for (int64_t index = 0; index < shape.capacity.documents; ++index)
        Document(shape, bindings, index, options).run();
    });
    check(cudaGetLastError(), "cuDNN's attention");
  }

 private:
  GraphShape shape_;
  cudaStream_t stream_;
};

class StandinPlanner final : public Planner {
 public:
  explicit StandinPlanner(cudaStream_t stream) : stream_(stream) {}

  std::unique_ptr<Plan> plan(const GraphShape& shape) override {
    return std::make_unique<StandinPlan>(shape, stream_);
  }

 private:
  cudaStream_t stream_;
};

}  // namespace

std::unique_ptr<Planner> make_planner(int /*gpu*/, int /*architecture*/, cudaStream_t stream) {
  if (!standin::options().has_cudnn) throw Refusal("the stand-in has no cuDNN");
  return std::make_unique<StandinPlanner>(stream);
}

std::string library_version() { return standin::options().has_cudnn ? "9.19.0" : ""; }

}  // namespace troupe::cuda::cudnn
