// NVML for a machine on whose GPUs NVML_DOUBLE_FREE bytes are free.
#include <cstdlib>
#include <regex>

extern "C" {

int nvmlDeviceGetHandleByUUID(const char* uuid) {
  return std::regex_match(uuid, std::regex("GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")) ? 0 : 2;
}

// The total, the free and the used bytes.
int nvmlDeviceGetMemoryInfo(void* /*gpu*/, unsigned long long* memory) {
  memory[1] =
      std::stoull(std::getenv("NVML_DOUBLE_FREE"));  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return 0;
}
}
