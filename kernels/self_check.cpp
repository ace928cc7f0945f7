#include "kernels/self_check.hpp"

#include <fmt/format.h>

#include <cmath>

#include "kernels/self_check_samples.hpp"

namespace troupe {
namespace {

// The samples, and their operands after one processor has run them all.
struct Results {
  Results(const Processor& processor, const SampleChoice& choice)
      : image(processor.device.allocate(Memory::host, DType::u8, kernel_sample_bytes, "the self-check")),
        memory(processor.device.allocate(Memory::device, DType::u8, kernel_sample_bytes, "the self-check")),
        samples(kernel_samples(image.view(), memory.view(), choice)) {
    const std::unique_ptr<Stream> stream = processor.device.make_stream("self-check");
    stream->copy(image.view(), memory.view());
    for (const KernelSample& sample : samples) processor.kernels.launch(*stream, sample.call);
    stream->copy(memory.view(), image.view());
    stream->synchronize();
  }

  const Buffer image;
  const Buffer memory;
  const std::vector<KernelSample> samples;
};

double element_of(const View& view, int64_t index) {
  if (view.dtype == DType::f64) return view.as<double>()[index];
  if (view.dtype == DType::i32) return view.as<int32_t>()[index];
  float value = 0;
  convert(view.at(index), view.dtype, &value, DType::f32, 1);
  return value;
}

// Two sound kernels differ by a few roundings of the call's type. A broken one is off by far more.
Defect compare(const KernelSample& got, const KernelSample& expected) {
  const double roundings = got.dtype == DType::f32 ? 1e-3 : 0x1p-5;
  for (size_t operand = 0; operand < got.operands.size(); ++operand) {
    const double tolerance = got.operands[operand].dtype == DType::i32 ? 0 : roundings;
    for (int64_t i = 0; i < got.operands[operand].size(); ++i) {
      const double value = element_of(got.operands[operand], i);
      const double right = element_of(expected.operands[operand], i);
      if (std::abs(value - right) <= tolerance * (1 + std::abs(right))) continue;
      return fmt::format("its {} gave {:.4g} where the CPU's gives {:.4g}", name_of(got.call), value, right);
    }
  }
  return std::nullopt;
}

}  // namespace

Defect compare_with_host(const Processor& device, const Processor& host, const SampleChoice& choice) {
  const Results got(device, choice);
  const Results expected(host, choice);
  for (size_t index = 0; index < got.samples.size(); ++index) {
    if (Defect defect = compare(got.samples[index], expected.samples[index])) return defect;
  }
  return std::nullopt;
}

}  // namespace troupe
