// A round's totals (loss, norms, tallies, update state), as one block of memory on the device or the host.
#pragma once

#include <cmath>

#include "actors/protocol.hpp"
#include "model/plan/tape.hpp"

namespace troupe {

class StepTotalsBuffer {
 public:
  static int64_t bytes_for(const Tape& tape) {
    return static_cast<int64_t>(sizeof(Head)) + tape.unit_totals().end * size_of(DType::f64);
  }

  // `buffer` may hold several such blocks, and `place` is the index of this one.
  StepTotalsBuffer(const Tape& tape, View buffer, int64_t place)
      : tape_(tape), memory_(buffer.elements(Range{place, place + 1}.scaled(bytes_for(tape)))) {}

  View memory() const { return memory_; }
  kernel::UpdateState* update() const { return &memory_.as<Head>()->update; }
  kernel::IndexFault* fault() const { return &memory_.as<Head>()->fault; }

  // All the numbers that are summed over all ranks. The accessors below return parts of this view.
  View summed() const { return View::vector(memory_.as<Head>() + 1, DType::f64, tape_.unit_totals().end); }
  kernel::StepTotals* totals() const { return summed().as<kernel::StepTotals>(); }
  View loss() const { return View::vector(&totals()->loss, DType::f64, 1); }
  View squared_norm() const { return View::vector(&totals()->squared_norm, DType::f64, 1); }
  View tallies() const { return summed().elements(tape_.tally_totals()); }
  View unit_norms() const { return summed().elements(tape_.unit_totals()); }

  // The block must be in host memory. Backward runs last unit first, so the last bad gradient is reported.
  message::RoundDone read(const message::Round& round, BatchShape round_totals) const {
    message::RoundDone done{round, *totals(), *update(), *fault(), round_totals};
    for (int64_t probe = std::ssize(tape_.probes) - 1; probe >= 0; --probe) {
      if (!std::isfinite(tallies().as<double>()[probe])) done.bad_output = probe;
    }
    for (int64_t unit = 0; unit < unit_norms().size(); ++unit) {
      if (!std::isfinite(unit_norms().as<double>()[unit])) done.bad_gradient = unit;
    }
    const View predictions = tallies().elements(tape_.prediction_tallies());
    done.predictions.assign(predictions.as<double>(), predictions.as<double>() + predictions.size());
    const View routes = tallies().elements(tape_.router_tallies());
    done.routes.assign(routes.as<double>(), routes.as<double>() + routes.size());
    if (round.given) {
      const View results = tape_.results_in(tallies(), {0, round_totals.documents});
      done.results.assign(results.as<double>(), results.as<double>() + results.size());
    }
    return done;
  }

 private:
  struct Head {
    kernel::UpdateState update;
    kernel::IndexFault fault;
  };

  const Tape& tape_;
  View memory_;
};

}  // namespace troupe
