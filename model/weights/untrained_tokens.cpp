#include "model/weights/untrained_tokens.hpp"

#include <algorithm>
#include <numeric>

#include "model/weights/stored_names.hpp"

namespace troupe {
namespace {

// Distances between rows, as shares of a usual row's length.
constexpr double near_twin = 0.05;
constexpr double exact_twin = 1e-3;
constexpr size_t most_other_ids = 256;

std::vector<float> read_rows(StartingWeights& weights, const TensorInfo& tensor, Range rows) {
  const Box box{rows, {0, tensor.shape[1]}};
  std::vector<float> values(box.size());
  weights.read(tensor.name, box, View::vector(values.data(), DType::f32, box.size()));
  return values;
}

// The median, among rows from all over the vocabulary.
double usual_squared_length(StartingWeights& weights, const TensorInfo& tensor) {
  constexpr int64_t samples = 101;
  std::vector<double> squares;
  for (int64_t sample = 0; sample < samples; ++sample) {
    const int64_t id = sample * tensor.shape[0] / samples;
    const std::vector<float> row = read_rows(weights, tensor, {id, id + 1});
    squares.push_back(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
  }
  std::ranges::sort(squares);
  return squares[samples / 2];
}

struct Candidate {
  // Most rows are ruled out within their first few elements.
  bool is_close_to(const float* other) const {
    double squared = 0;
    for (size_t i = 0; i < row.size() && squared <= squared_limit; ++i)
      squared += (row[i] - other[i]) * (row[i] - other[i]);
    return squared <= squared_limit;
  }

  int32_t id = 0;
  std::vector<float> row;
  double squared_limit = 0;
};

}  // namespace

std::optional<UntrainedToken> find_untrained_token(const Parameters& parameters, StartingWeights& weights,
                                                   std::span<const int32_t> end_ids,
                                                   std::span<const int32_t> other_ids) {
  const auto head = std::find_if(parameters.all.rbegin(), parameters.all.rend(), is_embedding_or_head);
  if (head == parameters.all.rend() || !head->kind.frozen() || (end_ids.empty() && other_ids.empty()))
    return std::nullopt;
  const TensorInfo& tensor = head->pieces[0].tensor;
  const double usual = usual_squared_length(weights, tensor);
  std::vector<Candidate> candidates;
  for (const auto& [ids, share] :
       {std::pair{end_ids, near_twin},
        std::pair{other_ids.first(std::min(other_ids.size(), most_other_ids)), exact_twin}}) {
    for (const int32_t id : ids)
      candidates.push_back({id, read_rows(weights, tensor, {id, id + 1}), share * share * usual});
  }
  for (const Box& block : row_blocks(tensor)) {
    const std::vector<float> rows = read_rows(weights, tensor, block.rows);
    for (const Candidate& candidate : candidates) {
      for (int64_t id = block.rows.begin; id < block.rows.end; ++id) {
        if (id != candidate.id && candidate.is_close_to(&rows[(id - block.rows.begin) * tensor.shape[1]]))
          return UntrainedToken{candidate.id, static_cast<int32_t>(id)};
      }
    }
  }
  return std::nullopt;
}

}  // namespace troupe
