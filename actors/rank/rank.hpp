// One rank: its plan, streams, groups and actors. It has no globals, so a process may hold several.
#pragma once

#include <memory>

#include "actors/rank/backend.hpp"
#include "actors/rank/drivers/driver.hpp"
#include "comm/control/rank_protocol.hpp"
#include "model/layers/head.hpp"

namespace troupe {

class Hook;
struct StateProgress;

struct RankOptions {
  int64_t rank = 0;
  // Gets the reports on rounds, saves and pausing. All ranks report the same rounds and the same Saving.
  std::function<void(const control::Report&)> on_report;
  // Called before an actor handles a message. Tests put delays here.
  std::function<void()> before_message;

  std::vector<Hook*> hooks;  // They must outlive the rank.

  // Where one of these is empty, the rank goes by its assignment.
  Objective objective;
  std::function<std::unique_ptr<Driver>(const StepSchedule&, const control::Resumption&)> make_driver;

  StateProgress* progress = nullptr;  // If set, it must outlive the rank.
};

class Rank {
 public:
  // Plans, compares its collectives with the other ranks', connects and tests the groups, checks the kernels,
  // allocates all memory and loads the weights. Throws LinkError if a group fails its test. The backend must
  // outlive the rank.
  Rank(const control::Assignment& assignment, const Backend& backend, RankOptions options);

  // Aborts whatever is still running, so peers that need this rank will fail.
  ~Rank();

  control::Ready memory() const;

  // Trains, and writes this rank's share of the model, unless it is stopped early. Throws the first error of
  // any actor or stream.
  control::Finished run();

  // Takes Pause, StopAfter, AfterEvaluation, Fed, Scored, TakeSnapshot and TenantOrder, from any thread.
  void obey(const control::Order& order) const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe
