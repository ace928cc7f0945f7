// The addresses of one rank's actors. It is complete before the first message, and never changes after.
#pragma once

#include <map>

#include "actors/protocol.hpp"
#include "config/mesh.hpp"

namespace troupe {

struct Directory {
  TrainerAddress trainer;
  LoaderAddress loader;  // Only on the leader of a batch group.
  BroadcasterAddress broadcaster;
  ComputeAddress compute;
  ShardOwnerAddress shard_owner;
  OptimizerAddress optimizer;
  CheckpointerAddress checkpointer;
  AdapterOwnerAddress adapter_owner;                     // Only in the step service.
  HookRunnerAddress hook_runner;                         // Only if there are hooks.
  std::map<GroupId, CommunicatorAddress> communicators;  // A group of one has none.

  // Runs `then` once the stream's work so far is done, or tells the trainer why it failed.
  template <class Then>
  void when_done(Stream& stream, const Then& then) const {
    stream.notify(stream.record(), [this, then](const std::exception_ptr& error) {
      if (error) return trainer.send(message::Failure{error});
      then();
    });
  }
};

}  // namespace troupe
