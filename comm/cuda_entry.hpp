// The CUDA module's only entry point. The program loads the module at run time, so it starts on any machine.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "comm/group.hpp"
#include "comm/rendezvous.hpp"
#include "config/mesh.hpp"
#include "core/device.hpp"
#include "core/kernel_watch.hpp"
#include "core/trace.hpp"
#include "kernels/gpu_options.hpp"

namespace troupe {

struct Gpu {
  std::string name;
  int capability = 0;       // 90 for sm_90.
  int64_t memory = 0;       // Bytes.
  std::vector<int> peers;   // The GPUs whose memory the driver claims this one can reach.
  std::string id;           // The same in every process that sees this GPU, and for no other.
  int64_t free_memory = 0;  // The bytes that other processes leave free.
};

// What the module finds on this machine. Versions read like "13.0", and are empty for what is missing.
struct CudaSurvey {
  std::string problem;  // Why no GPU can be used, with a way out. Empty if one can.
  std::string driver;   // The newest CUDA that the driver supports.
  std::string runtime;
  std::string cublas;
  std::string cudnn;
  std::string nccl;
  std::vector<Gpu> gpus;
  bool has_no_gpu = false;  // The problem is just that the driver shows none.
};

struct CudaOptions {
  int gpu = 0;
  Trace* trace = nullptr;
  KernelWatch* watch = nullptr;
  bool watches_every_kernel =
      false;  // An event per kernel, which slows a step. Otherwise only the first few thousand get one.
  GpuKernelOptions kernels;
};

// One rank's GPU. Its streams, buffers and groups must be destroyed before it is.
class CudaBackend {
 public:
  virtual ~CudaBackend() = default;

  virtual Device& device() = 0;
  virtual Kernels& kernels() = 0;

  // The GPU, its driver and the libraries' versions. A verdict on a kernel holds for as long as these do.
  virtual std::string identity() const = 0;

  // An NCCL group. Blocks until all members have called it, and throws RunError if NCCL then fails to start
  // in time. A call that takes too long aborts the group and fails its stream. Its enqueue() may block
  // briefly.
  virtual std::unique_ptr<Group> connect(const GroupSpec& spec, Rendezvous& rendezvous,
                                         GroupTimeouts timeouts) = 0;
};

struct CudaEntry {
  const char* version;     // The project's. Program and module must come from one build.
  CudaSurvey (*survey)();  // Never throws.
  std::unique_ptr<CudaBackend> (*open)(const CudaOptions&);
};

}  // namespace troupe

// The only symbol that the module exports.
extern "C" const troupe::CudaEntry* troupe_cuda_entry();
