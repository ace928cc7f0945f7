// What a rank computes and communicates with.
#pragma once

#include <functional>
#include <memory>

#include "comm/group.hpp"
#include "comm/rendezvous.hpp"
#include "config/mesh.hpp"
#include "core/device.hpp"
#include "kernels/kernels.hpp"
#include "kernels/trials.hpp"

namespace troupe {

struct Backend {
  Device& device;
  Kernels& kernels;
  // The batch group and offloaded updates work on host memory whatever `device` is, on streams of `host`.
  Device& host;
  Kernels& host_kernels;

  Rendezvous& rendezvous;
  // Blocks until all members have called it.
  std::function<std::unique_ptr<Group>(GroupKind, const GroupSpec&)> connect;
  // On a GPU, enqueuing a collective may block, and the link test needs large messages.
  bool is_gpu = false;
  Trials* trials = nullptr;  // If set, the device's kernels are checked against the host's.
};

}  // namespace troupe
