#include <gtest/gtest.h>

#include "job/setup/hardware.hpp"

namespace troupe::test {
namespace {

TEST(Gpus, NcclKeepsToLoopbackOnlyOnOneHost) {
  EXPECT_EQ(gpu_environment({}, {}, {}, 0).get("NCCL_SOCKET_IFNAME"), "lo");
  EXPECT_EQ(gpu_environment({}, {}, {.main_address = "192.0.2.1"}, 0).get("NCCL_SOCKET_IFNAME"),
            std::nullopt);
}

TEST(Gpus, GetTheVariablesOfTheirTransportUnlessTheUserHasChosen) {
  using control::Transport;
  const Environment plain = gpu_environment({}, {}, {}, 0);
  EXPECT_EQ(plain.get("CUDA_DEVICE_MAX_CONNECTIONS"), "32");
  EXPECT_FALSE(plain.get("NCCL_NVLS_ENABLE") || plain.get("NCCL_P2P_DISABLE") || plain.get("NCCL_ALGO"));
  const Environment given(std::map<std::string, std::string>{{"CUDA_DEVICE_MAX_CONNECTIONS", "1"}});
  EXPECT_EQ(gpu_environment(given, {}, {}, 0).get("CUDA_DEVICE_MAX_CONNECTIONS"), "1");

  const Environment without_nvls = gpu_environment({}, {}, {.transport = Transport::nccl_no_nvls}, 0);
  EXPECT_EQ(without_nvls.get("NCCL_NVLS_ENABLE"), "0");
  EXPECT_FALSE(without_nvls.get("NCCL_P2P_DISABLE"));
  const Environment repeatable = gpu_environment({}, {.full_determinism = true}, {}, 0);
  EXPECT_EQ(repeatable.get("NCCL_NVLS_ENABLE"), "0");
  EXPECT_EQ(repeatable.get("NCCL_ALGO"), "Ring");
}

TEST(Gpus, AreUnusableOnlyIfTheyAreThereAndNotHidden) {
  const CudaSurvey old_driver{.problem = "the driver is old", .driver = "12.2"};
  EXPECT_TRUE(has_unusable_gpu(old_driver, {}));
  for (const char* hiding : {"", "-1"}) {
    const std::map<std::string, std::string> variables{{"CUDA_VISIBLE_DEVICES", hiding}};
    EXPECT_FALSE(has_unusable_gpu(old_driver, Environment(variables)));
  }
  EXPECT_FALSE(has_unusable_gpu({.problem = "there is none", .driver = "13.0", .has_no_gpu = true}, {}));
  EXPECT_FALSE(has_unusable_gpu({.driver = "13.0"}, {}));
}

}  // namespace
}  // namespace troupe::test
