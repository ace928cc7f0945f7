// Runs one stream's matmuls so that a row's bits depend on neither the count of rows nor the first one's
// address.
//
// A form has one cuBLASLt algorithm for every count of rows, which assumes only 16 bytes of alignment and
// does not split the depth. A form that was never prepared, such as a smaller LoRA rank's, borrows the
// algorithm of the nearest prepared one, which is loaded and checked. Rows that are no multiple of 16 bytes
// go to troupe's own kernel, whose sums do not depend on addresses.
#pragma once

#include <array>
#include <map>
#include <set>

#include "kernels/cuda/cublas.hpp"
#include "kernels/cuda/queue.hpp"
#include "kernels/cuda/stream_context.hpp"

namespace troupe::cuda {

class InvariantMatmuls {
 public:
  InvariantMatmuls(StreamContext& context, Cublas& cublas) : context_(context), cublas_(cublas) {}

  // Both take a call with some depth, and a bias that Cublas takes.
  void prepare(const Queue& queue, const kernel::Matmul& call);
  void launch(const Queue& queue, const kernel::Matmul& call);

 private:
  using Family = std::array<int64_t, 6>;  // What an algorithm is compiled for.
  using Sizes = std::array<int64_t, 10>;  // All but the count of rows.
  using Key = std::pair<Family, Sizes>;

  struct Form {
    Cublas::Descriptors descriptors;
    std::optional<Cublas::Algorithm> algorithm;  // Without one, troupe's own kernel runs.
    int64_t prepared_rows = 0;
  };

  static Key key_of(const kernel::Matmul& call);

  Form& form_of(const kernel::Matmul& call);
  bool takes_any_rows(Form& form, const kernel::Matmul& call, const Cublas::Algorithm& algorithm);
  void choose(const Queue& queue, Form& form, const kernel::Matmul& largest);
  void borrow(Form& form, const kernel::Matmul& call);
  void check_own_kernel(const Queue& queue, const kernel::Matmul& call);
  Defect try_out(const Queue& queue, const Trial& trial, const kernel::Matmul& call,
                 const std::function<void(const kernel::Matmul&)>& multiply) const;

  StreamContext& context_;
  Cublas& cublas_;
  std::map<Key, Form> forms_;
  std::set<Family> checked_families_;  // For troupe's own kernel.
  bool warned_ = false;
};

}  // namespace troupe::cuda
