#include "model/plan/program.hpp"

#include "core/error.hpp"
#include "model/plan/dry_run.hpp"
#include "model/plan/offload.hpp"
#include "model/plan/schedule.hpp"

namespace troupe {

Program build_program(const Model& model, const RecordingOptions& options, const Sharding& sharding) {
  Program program{record(model, options)};
  for (Unit& unit : program.tape.parameters.units) sharding.pad(unit);
  hoist_exchanges(program.tape);
  program.earlier = checked(schedule(program.tape, sharding, Ending::none));
  const Ending ending = options.purpose == Purpose::training ? Ending::update : Ending::report;
  program.last = checked(schedule(program.tape, sharding, ending));
  program.arena = place(program.tape, program.last);
  if (const std::optional<std::string> flaw = find_transfer_flaw(program.tape))
    throw RunError("troupe has a bug in its plan: {}", *flaw);
  return program;
}

}  // namespace troupe
