#include "tests/cuda/runtime/fixture.hpp"

#include <cstdlib>

#include "core/cuda/cuda_calls.hpp"

namespace troupe::test {

void OnStandin::SetUp() {
  set_variable("NCCL_LAUNCH_ORDER_IMPLICIT", "1");
  set_variable("NCCL_P2P_DISABLE", nullptr);
  set_variable("NCCL_HOSTID", nullptr);
  standin::reset();
}

void OnStandin::TearDown() { EXPECT_THAT(standin::take_violations(), testing::IsEmpty()); }

void set_variable(const char* name, const char* value) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  ASSERT_EQ(value != nullptr ? ::setenv(name, value, 1) : ::unsetenv(name), 0);
}

void upload(Device& device, Stream& stream, const Numbers& numbers, View target) {
  const Buffer staging = device.allocate(Memory::host, target.dtype, target.size(), "a test");
  const View host = staging.view();
  if (host.dtype == DType::f64) {
    std::copy(numbers.begin(), numbers.end(), host.as<double>());
  } else if (host.dtype == DType::i32) {
    std::copy(numbers.begin(), numbers.end(), host.as<int32_t>());
  } else if (!numbers.empty()) {
    convert(std::vector<float>(numbers.begin(), numbers.end()).data(), DType::f32, host.data, host.dtype,
            host.size());
  }
  stream.copy(host, target);
  stream.synchronize();
}

Numbers download(Device& device, Stream& stream, View source) {
  const Buffer staging = device.allocate(Memory::host, source.dtype, source.size(), "a test");
  const View host = staging.view();
  stream.copy(source, host);
  stream.synchronize();
  if (host.size() == 0) return {};
  if (host.dtype == DType::f64) return {host.as<double>(), host.as<double>() + host.size()};
  if (host.dtype == DType::i32) return {host.as<int32_t>(), host.as<int32_t>() + host.size()};
  std::vector<float> values(host.size());
  convert(host.data, host.dtype, values.data(), DType::f32, host.size());
  return {values.begin(), values.end()};
}

void launch(Stream& stream, const char* name, std::function<void()> body) {
  const cuda::Work work(stream, name);
  standin::enqueue(work.handle(), name, std::move(body));
  cuda::check(cudaGetLastError(), name);
}

std::string text_of(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const std::exception& caught) {
    return caught.what();
  }
  return "";
}

std::string error_on(Stream& stream, const Fence& fence) {
  const auto text = std::make_shared<std::promise<std::string>>();
  std::future<std::string> future = text->get_future();
  stream.notify(fence, [text](const std::exception_ptr& error) { text->set_value(text_of(error)); });
  return future.get();
}

}  // namespace troupe::test
