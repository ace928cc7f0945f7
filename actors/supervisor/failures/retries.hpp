// What a job has left to try when an attempt fails: safer transports after a bad link, other kernels after a
// fatal self-check trial, and restarts after anything else.
#pragma once

#include <string>
#include <vector>

#include "actors/supervisor/failures/post_mortem.hpp"
#include "comm/control/machine_protocol.hpp"
#include "config/settings.hpp"

namespace troupe {

class Retries {
 public:
  // `start` has the GPUs assigned.
  Retries(const Settings& settings, const machines::StartRanks& start, int capability);

  // Ranks that share a GPU cannot use NCCL, so a new layout may have other transports.
  void rearrange(const Settings& settings, const machines::StartRanks& start, int capability);

  // Learns what it can from a failed attempt. If that is a cure, it returns a warning for the user, and the
  // failure uses up no restart. Throws InputError or RunError for a cause that would only come again.
  std::optional<std::string> cure(const PostMortem& post_mortem);

  // For the next attempt.
  control::Transport transport() const {
    return transports_.at(std::min(link_faults_.size(), transports_.size() - 1));
  }
  // One for each transport that was given up.
  const std::vector<std::string>& link_faults() const { return link_faults_; }

  const control::KernelFaults& kernel_faults() const { return kernel_faults_; }

  // Kernel faults take effect from the next attempt on. Giving up a kernel uses up no restart.
  void give_up_kernel(const Trial& trial);

  // Each returns a warning for the user, or throws RunError if no transport, or no restart, is left.
  std::string give_up_transport(const std::vector<std::string>& bad_links);
  std::string count_restart(const std::string& failure);

 private:
  std::vector<control::Transport> transports_;  // Fastest first.
  const int64_t most_restarts_;
  std::vector<std::string> link_faults_;
  control::KernelFaults kernel_faults_;
  int64_t restarts_ = 0;
  const bool on_gpus_;
};

}  // namespace troupe
