// Owns the operands of one test case, either on a back end or in f64 for the references.
#pragma once

#include <cstring>
#include <optional>
#include <random>
#include <vector>

#include "tests/kernels/backends.hpp"

namespace troupe::test {

// A matrix's elements, row after row.
using Values = std::vector<double>;

// Two workbenches with one seed draw the same values and layouts. Most operands are unaligned and strided,
// and all lie among signalling NaNs: reading one spoils the result, and writing one, even by adding zero,
// shows.
class Workbench {
 public:
  // Without a back end, kernels run as their references and floating-point operands are held in f64.
  // `dtype` is for the matrices that name no type of their own.
  explicit Workbench(const Backend* backend, uint32_t seed = 1, DType dtype = DType::f32);

  DType dtype() const { return dtype_; }

  // From now on, operands are laid out as a job's are: they start on 16 bytes, as do the rows of the half
  // types if their width lets them, and the others are dense. Each call is prepared before it is launched.
  void act_as_a_job() { is_job_ = true; }

  // Uniform in [-scale, scale], and exact in f32.
  Values draw(int64_t count, double scale = 1);

  // Values are rounded to a half type for the references too, so that both sides start from the same numbers.
  View matrix(int64_t rows, int64_t cols, const Values& values, std::optional<DType> type = {});
  View random(int64_t rows, int64_t cols, double scale = 1, std::optional<DType> type = {});
  View filled(int64_t rows, int64_t cols, double value, std::optional<DType> type = {});
  View output(int64_t rows, int64_t cols, std::optional<DType> type = {});  // NaN, for a kernel to overwrite.
  // Left out of matrices(), as only a kernel knows what its contents mean.
  View scratch(int64_t rows, int64_t cols, DType type = DType::f32);

  // Any weights up to `scale`. Left out of matrices(), as no kernel writes them. No margin follows the last
  // row.
  View packed(const kernel::PackedFormat& format, int64_t rows, double scale = 1);

  View indices(const Values& values);
  View random_indices(int64_t count, Range range);
  kernel::Noise noise(int64_t tokens, float rate);  // With random keys, or with none at a rate of 0.

  template <class T>
  T* object(const T& value) {
    std::vector<std::byte> bytes(sizeof(T));
    std::memcpy(bytes.data(), &value, sizeof(T));
    return static_cast<T*>(upload(bytes));
  }

  template <class T>
  T read_object(T* object) {
    T value;
    std::memcpy(&value, download(View::vector(object, DType::u8, sizeof(T))).data(), sizeof(T));
    return value;
  }

  void launch(const KernelCall& call);

  // Takes a matrix or any part of one.
  Values read(const View& view);

  // Every matrix, in the order of creation.
  const std::vector<View>& matrices() const { return matrices_; }
  bool guards_intact(const View& matrix);

 private:
  void* upload(const std::vector<std::byte>& bytes);
  std::vector<std::byte> download(const View& view);

  const Backend* backend_;
  DType dtype_;
  bool is_job_ = false;
  std::mt19937 generator_;
  std::vector<View> matrices_;
  std::vector<Buffer> buffers_;
  std::vector<std::vector<std::byte>> reference_memory_;
  std::unique_ptr<Stream> stream_;  // Last, so that its work ends before the memory goes.
};

}  // namespace troupe::test
