#include "tests/kernels/workbench.hpp"

#include <limits>

#include "core/error.hpp"
#include "kernels/packed_sample.hpp"
#include "tests/kernels/reference.hpp"
#include "tests/kernels/reference_packed.hpp"
#include "tests/kernels/rounding.hpp"

namespace troupe::test {

namespace {

// Elements on each side of a matrix: more than any vector holds.
constexpr int64_t margin = 32;

// An element of a half type.
template <uint16_t (*Narrow)(float), float (*Widen)(uint16_t), uint16_t SignallingNan>
struct Half {
  Half() = default;
  explicit Half(double value) : bits(Narrow(static_cast<float>(value))) {}
  explicit operator double() const { return Widen(bits); }

  uint16_t bits = SignallingNan;
};

template <class Visitor>
auto with_type(DType dtype, Visitor visit) {
  if (dtype == DType::f32) return visit(float{});
  if (dtype == DType::bf16) return visit(Half<to_bf16, from_bf16, 0x7fa0>{});
  if (dtype == DType::f16) return visit(Half<to_f16, from_f16, 0x7d00>{});
  if (dtype == DType::f64) return visit(double{});
  TROUPE_ASSERT(dtype == DType::i32);
  return visit(int32_t{});
}

template <class T>
T guard() {
  if (std::is_class_v<T>) return T{};
  return std::numeric_limits<T>::has_signaling_NaN ? std::numeric_limits<T>::signaling_NaN()
                                                   : std::numeric_limits<T>::max();
}

int64_t with_margins(const View& matrix) { return matrix.rows * matrix.stride + 2 * margin; }

}  // namespace

Workbench::Workbench(const Backend* backend, uint32_t seed, DType dtype)
    : backend_(backend),
      dtype_(dtype),
      generator_(seed),
      stream_(backend != nullptr ? backend->device.make_stream("test") : nullptr) {}

Values Workbench::draw(int64_t count, double scale) {
  Values values(count);
  for (double& value : values)
    value = static_cast<float>(scale * (static_cast<double>(generator_()) * 0x1p-31 - 1));
  return values;
}

View Workbench::matrix(int64_t rows, int64_t cols, const Values& values, std::optional<DType> type) {
  TROUPE_ASSERT(std::ssize(values) == rows * cols);
  const DType named = type.value_or(dtype_);
  const DType dtype = backend_ == nullptr && named != DType::i32 ? DType::f64 : named;
  const auto shift = static_cast<int64_t>(generator_() % 4) * (is_job_ ? 0 : 1);
  const auto gap = static_cast<int64_t>(generator_() % 4) * (!is_job_ ? 1 : is_half(named) ? 8 : 0);
  View view{nullptr, dtype, rows, cols, cols + gap};
  with_type(dtype, [&]<class T>(T) {
    std::vector<std::byte> bytes((shift + with_margins(view)) * sizeof(T));
    T* start = reinterpret_cast<T*>(bytes.data()) + shift;
    std::fill_n(start, with_margins(view), guard<T>());
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t col = 0; col < cols; ++col)
        start[margin + row * view.stride + col] = static_cast<T>(rounded(values[row * cols + col], named));
    view.data = static_cast<T*>(upload(bytes)) + shift + margin;
  });
  matrices_.push_back(view);
  return view;
}

View Workbench::random(int64_t rows, int64_t cols, double scale, std::optional<DType> type) {
  return matrix(rows, cols, draw(rows * cols, scale), type);
}

View Workbench::filled(int64_t rows, int64_t cols, double value, std::optional<DType> type) {
  return matrix(rows, cols, Values(rows * cols, value), type);
}

View Workbench::output(int64_t rows, int64_t cols, std::optional<DType> type) {
  return filled(rows, cols, std::numeric_limits<double>::quiet_NaN(), type);
}

View Workbench::scratch(int64_t rows, int64_t cols, DType type) {
  const View view = output(rows, cols, type);
  matrices_.pop_back();
  return view;
}

View Workbench::packed(const kernel::PackedFormat& format, int64_t rows, double scale) {
  const int64_t shift = is_job_ ? buffer_alignment : 4 * static_cast<int64_t>(1 + generator_() % 4);
  const int64_t gap = is_job_ ? 0 : 4 * static_cast<int64_t>(generator_() % 4);
  View view{nullptr, DType::u8, rows, format.row_bytes(), format.row_bytes() + gap};
  std::vector<std::byte> bytes(shift + std::max<int64_t>(rows * view.stride - gap, 0), std::byte{0xff});
  view.data = bytes.data() + shift;
  if (format.cols > 0)
    kernel::draw_packed_rows(format, view, RandomKey(generator_()), static_cast<float>(scale));
  view.data = static_cast<std::byte*>(upload(bytes)) + shift;
  return view;
}

View Workbench::indices(const Values& values) { return matrix(std::ssize(values), 1, values, DType::i32); }

View Workbench::random_indices(int64_t count, Range range) {
  Values values(count);
  for (double& value : values)
    value = static_cast<double>(range.begin + static_cast<int64_t>(generator_() % range.size()));
  return indices(values);
}

kernel::Noise Workbench::noise(int64_t tokens, float rate) {
  if (rate == 0) return {};
  return {random_indices(tokens, {INT32_MIN, INT32_MAX}), static_cast<uint32_t>(generator_()), rate};
}

void Workbench::launch(const KernelCall& call) {
  if (backend_ != nullptr && is_job_) backend_->kernels.prepare(*stream_, call);
  if (backend_ != nullptr) return backend_->kernels.launch(*stream_, call);
  std::visit(
      [&](const auto& arguments) {
        if constexpr (requires { reference::run(arguments, dtype_); }) {
          reference::run(arguments, dtype_);
        } else {
          reference::run(arguments);
        }
      },
      call);
}

Values Workbench::read(const View& view) {
  Values values(view.size());
  if (values.empty()) return values;
  const auto bytes = download(View::vector(view.data, view.dtype, (view.rows - 1) * view.stride + view.cols));
  with_type(view.dtype, [&]<class T>(T) {
    const T* elements = reinterpret_cast<const T*>(bytes.data());
    for (int64_t row = 0; row < view.rows; ++row)
      for (int64_t col = 0; col < view.cols; ++col)
        values[row * view.cols + col] = static_cast<double>(elements[row * view.stride + col]);
  });
  return values;
}

bool Workbench::guards_intact(const View& matrix) {
  return with_type(matrix.dtype, [&]<class T>(T) {
    const auto bytes = download(View::vector(matrix.as<T>() - margin, matrix.dtype, with_margins(matrix)));
    const std::vector<T> guards(2 * margin, guard<T>());
    const auto intact = [&](int64_t first, int64_t count) {
      return std::memcmp(bytes.data() + first * sizeof(T), guards.data(), count * sizeof(T)) == 0;
    };
    for (int64_t row = 0; row < matrix.rows; ++row)
      if (!intact(margin + row * matrix.stride + matrix.cols, matrix.stride - matrix.cols)) return false;
    return intact(0, margin) && intact(with_margins(matrix) - margin, margin);
  });
}

void* Workbench::upload(const std::vector<std::byte>& bytes) {
  if (backend_ == nullptr) return reference_memory_.emplace_back(bytes).data();
  const auto allocate = [&](Memory memory) {
    return buffers_.emplace_back(backend_->device.allocate(memory, DType::u8, std::ssize(bytes), "a test"))
        .view();
  };
  const View staging = allocate(Memory::host);
  const View operand = allocate(Memory::device);
  std::memcpy(staging.data, bytes.data(), bytes.size());
  stream_->copy(staging, operand);
  return operand.data;
}

std::vector<std::byte> Workbench::download(const View& view) {
  if (backend_ == nullptr) return {view.as<std::byte>(), view.as<std::byte>() + view.bytes()};
  const Buffer staging = backend_->device.allocate(Memory::host, view.dtype, view.size(), "a test");
  stream_->copy(view, staging.view());
  stream_->synchronize();
  return {staging.view().as<std::byte>(), staging.view().as<std::byte>() + view.bytes()};
}

}  // namespace troupe::test
