// Quantises a matrix as bitsandbytes does, a window at a time. The codes and scales of any run of weights are
// those that the whole matrix gives, whatever the run and the number of threads.
#pragma once

#include <functional>
#include <string>

#include "core/cpu/thread_pool.hpp"
#include "io/weights/coded_weights.hpp"
#include "model/quantisation_config.hpp"

namespace troupe {

// A linear module's weight, or one matrix of one expert.
struct PlainMatrix {
  std::string name;  // Tells it from all others.
  int64_t outputs = 0;
  int64_t inputs = 0;
  bool is_transposed = false;  // It is stored as [inputs, outputs].
  // Reads a box as it is stored. Several threads call it at once.
  std::function<void(const Box& box, float* values)> read;

  int64_t size() const { return outputs * inputs; }
};

class Quantiser {
 public:
  // The scheme is one of bitsandbytes'.
  Quantiser(QuantisationScheme scheme, int threads);

  // Covers at least these weights of the flattened [outputs, inputs], and lasts until the next call.
  const CodedWeights& quantise(const PlainMatrix& matrix, Range weights);

 private:
  // Gets some consecutive blocks, and their values. Zeros fill up a short last block.
  using Visitor = std::function<void(Range blocks, const float* values)>;

  void visit_blocks(const PlainMatrix& matrix, Range blocks, const Visitor& visit);
  void read_rows(const PlainMatrix& matrix, Range rows);
  void nest_scales(const PlainMatrix& matrix);
  void take_nested_scales();

  QuantisationScheme scheme_;
  ThreadPool pool_;
  std::vector<float> window_;
  std::string coded_name_;
  CodedWeights coded_;
  std::string nested_name_;
  CodedWeights nested_;  // The nested scales of one whole matrix, without its codes.
};

}  // namespace troupe
