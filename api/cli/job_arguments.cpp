#include "api/cli/job_arguments.hpp"

#include <spdlog/logger.h>

#include "api/cli/console.hpp"
#include "api/cli/interruption.hpp"
#include "config/resolution.hpp"
#include "core/error.hpp"

namespace troupe {

GivenSettings JobArguments::settings() const {
  GivenSettings given = flags;
  if (!job_file.empty() && !given.emplace("config", GivenValue{job_file, "the command line"}).second)
    throw InputError("{} and --config {} are both job files; give one", job_file, given["config"].text);
  return expand_settings(given);
}

void on_console(const GivenSettings& given, const Environment& environment,
                const std::function<void(JobRequest&, JobObserver&)>& work) {
  const Settings settings = parse_settings(given);
  Console console(environment, settings.log_level, !settings.disable_tqdm);
  const Interruption interruption;
  JobRequest request{given, environment, this_program(), interruption.token()};
  try {
    work(request, console);
  } catch (const JobStopped&) {
    interruption.check();
    throw;
  } catch (const std::exception& error) {
    // The signal decides how the process ends, but must not hide that the last save failed.
    if (request.stop.stop_requested()) console.log().error("error: {}", error.what());
    interruption.check();
    throw;
  }
}

}  // namespace troupe
