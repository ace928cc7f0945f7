#include "model/plan/program.hpp"

#include "core/error.hpp"
#include "model/plan/rehearsal.hpp"
#include "model/plan/schedule.hpp"

namespace troupe {

Program build_program(const Model& model, const RecordingOptions& options, const Sharding& sharding) {
  Program program{record(model, options)};
  hoist_exchanges(program.tape);
  program.earlier = schedule(program.tape, sharding, false);
  program.last = schedule(program.tape, sharding, true);
  program.arena = place(program.tape, program.last);
  for (const Plan* plan : {&program.earlier, &program.last}) {
    if (const std::optional<std::string> flaw = find_flaw(*plan))
      throw RunError("troupe has a bug in its plan: {}", *flaw);
  }
  return program;
}

}  // namespace troupe
