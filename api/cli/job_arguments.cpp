#include "api/cli/job_arguments.hpp"

#include "api/cli/console.hpp"
#include "api/cli/interruption.hpp"
#include "config/yaml_settings.hpp"

namespace troupe {

GivenSettings JobArguments::settings() const {
  GivenSettings given = flags;
  if (!job_file.empty()) given.merge(read_job_file(job_file));
  return given;
}

void on_console(const GivenSettings& given, const Environment& environment,
                const std::function<void(JobRequest&, JobObserver&)>& work) {
  const Settings settings = parse_settings(given);
  Console console(settings.log_level, !settings.disable_tqdm && environment.get("TERM") != "dumb");
  const Interruption interruption;
  JobRequest request{given, environment, this_program(), interruption.token()};
  try {
    work(request, console);
  } catch (const std::exception&) {
    interruption.check();
    throw;
  }
}

}  // namespace troupe
