// The step service: one resident base model on its ranks, and the actors that share it among clients.
#pragma once

#include "actors/steps/calls.hpp"
#include "job/job_observer.hpp"
#include "job/job_request.hpp"
#include "job/setup/resident_options.hpp"

namespace troupe::steps {

struct StepOptions {
  // Its settings name the base by model_name_or_path, and give the layout. Its `stop` ends a download.
  JobRequest request;
  std::filesystem::path folder;  // For saves and scratch. Only this service may use it.
  ResidentOptions room;
  int64_t max_models = 1024;
  // Throws InputError unless an owner's saves may grow by so many bytes. It may be empty.
  std::function<void(const std::string& owner, int64_t bytes)> check_room;
};

// Where a service with this StepOptions::folder keeps an owner's saves.
std::filesystem::path saves_of(const std::filesystem::path& folder, const std::string& owner);

class StepService {
 public:
  // Fetches and checks the base, starts its ranks, and takes calls while they load. Throws InputError.
  // `on_failure` is called, from any thread, if the ranks never become ready or an actor fails.
  StepService(StepOptions options, spdlog::logger& log,
              const std::function<void(std::exception_ptr)>& on_failure);

  // Ends the ranks. No call is answered afterwards, and every copy of address() must be gone by then.
  ~StepService();

  CallAddress address() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace troupe::steps
