#include "actors/service/server.hpp"

#include <spdlog/logger.h>

#include <numeric>
#include <thread>

#include "actors/actor_system.hpp"
#include "actors/outcome.hpp"
#include "actors/service/requests/checker.hpp"
#include "actors/service/requests/gateway.hpp"
#include "actors/service/requests/query_handler.hpp"
#include "actors/service/runs/local_executor.hpp"
#include "actors/service/scheduling/scheduler.hpp"
#include "actors/service/sharing/earlier_outputs.hpp"
#include "actors/service/slurm/slurm_executor.hpp"
#include "actors/steps/step_service.hpp"
#include "comm/control/service_client.hpp"
#include "job/setup/hardware.hpp"

namespace troupe::service {
namespace {

constexpr size_t checker_count = 4;

constexpr std::chrono::milliseconds old_ranks_pause{20};

std::optional<BaseNeeds> needs_of(const std::optional<BaseOptions>& base) {
  if (!base) return std::nullopt;
  const Settings settings = parse_settings(base->settings);
  return BaseNeeds{settings.model_name_or_path, settings.num_processes, settings.cpu_threads};
}

// Also gives the ids of the GPUs that the slots stand for.
Slots find_slots(const ServerOptions& options, std::vector<std::string>& gpu_ids, spdlog::logger& log) {
  if (options.slurm)
    return Slots::on_cluster(options.slots, options.slurm->gpus_per_node > 0, options.slurm->cpus_per_rank);
  const CudaSurvey survey =
      options.use_cpu ? CudaSurvey{} : survey_gpus(options.worker_program, options.environment);
  if (has_unusable_gpu(survey, options.environment))
    throw InputError(
        "this host has a GPU, but it cannot be used: {}. To serve the CPU instead, pass --use_cpu",
        survey.problem);
  if (!survey.problem.empty() && !survey.driver.empty())
    log.warn("serving the CPU, since no GPU can be used: {}", survey.problem);
  const int64_t gpus = survey.problem.empty() ? std::ssize(survey.gpus) : 0;
  for (int64_t gpu = 0; gpu < gpus; ++gpu) gpu_ids.push_back(survey.gpus[gpu].id);
  Slots slots(options.slots, gpus, available_cores(), needs_of(options.base));
  log.info("Slots: {} on {}; threads for each: {}", slots.count(),
           gpus > 0 ? fmt::format("{} x {}", gpus, survey.gpus[0].name) : "the CPU", slots.threads_each());
  if (const std::optional<BaseNeeds>& base = slots.base()) {
    log.info("The base model holds {} of them; ranks: {}; threads for each: {}{}", slots.held_by_base(),
             base->ranks, base->threads.value_or(0),
             slots.for_jobs() > 0 ? "" : ". To run jobs too, give more --slots than it has ranks");
  }
  return slots;
}

Confinement confinement_for(const ServerOptions& options, const StateFolder& folder, spdlog::logger& log) {
  const std::filesystem::path clients = options.sharing.clients_folder();
  const PlaceRecord record = open_place_record(folder.client_places(), folder.database(), clients);
  Confinement confinement(options.sharing, record, options.environment, options.quotas.disk_bytes,
                          folder.steps());
  if (!clients.empty())
    log.info("TCP clients have their folders in {}, and may read the rest of the allowed folders",
             clients.string());
  if (!record.earlier_outputs.empty())
    log.info("{} outputs from before they had folders stay with the keys that {} names",
             record.earlier_outputs.size(), folder.client_places().string());
  return confinement;
}

JobHost host_for(const ServerOptions& options, const StateFolder& folder, spdlog::logger& log) {
  std::vector<std::string> gpu_ids;
  const Slots slots = find_slots(options, gpu_ids, log);
  return {.environment = options.environment,
          .worker_program = options.worker_program,
          .working_folder = std::filesystem::current_path(),
          .slots = slots,
          .confinement = confinement_for(options, folder, log),
          .ranks_lock = folder.ranks_descriptor(),
          .quotas = options.quotas,
          .gpu_ids = std::move(gpu_ids)};
}

// Only TCP keys have a quota.
void check_room_for_save(const Confinement& confinement, const std::string& owner, int64_t bytes) {
  constexpr std::string_view prefix = steps::curve_owner_prefix;
  if (owner.starts_with(prefix)) confinement.access_of(owner.substr(prefix.size())).check_room(bytes);
}

JobRequest request_for_base(GivenSettings settings, const JobHost& host, const std::stop_token& stop) {
  const Slots& slots = host.slots;
  settings.emplace("use_cpu", GivenValue{slots.has_gpus() ? "false" : "true", service_origin});
  settings.emplace("cpu_threads", GivenValue{std::to_string(*slots.base()->threads), service_origin});
  std::vector<int64_t> held(slots.held_by_base());
  std::iota(held.begin(), held.end(), 0);
  return {.settings = std::move(settings),
          .environment = slots.environment_for(held, host.environment),
          .worker_program = host.worker_program,
          .stop = stop,
          .held_by_ranks = {host.ranks_lock}};
}

}  // namespace

// Each member may use those above it.
struct Server::Parts {
  Parts(const ServerOptions& options, spdlog::logger& service_log)
      : log(service_log),
        base(options.base),
        endpoint(service_endpoint_in(options.state_dir)),
        folder(options.state_dir),
        store(folder.database(), {.finished_jobs = options.keep_jobs}),
        host(host_for(options, folder, log)),
        facts{options.version, seconds_since_1970(), host.slots},
        sockets(RequestSockets::bind(
            endpoint, options.tcp,
            options.base ? StepGateway::frame_bytes : RequestSockets::usual_frame_bytes)),
        executor(make_executor(options)),
        scheduler(folder, store, host, *executor, options.max_queued,
                  {to_scheduler, to_checkers, {&for_status, &for_history}, responder, log, [this] {
                     outcome.setter()(nullptr);
                   }}) {}

  ~Parts() {
    sockets->stop();
    actors.stop();
    // The step service may answer a call until it has ended, so it goes before the responder and the gateway.
    to_steps = {};
    step_service.reset();
  }

  std::unique_ptr<Executor> make_executor(const ServerOptions& options) {
    if (!options.slurm) return std::make_unique<LocalExecutor>(host, to_scheduler, actors);
    return std::make_unique<SlurmExecutor>(*options.slurm, host, options.state_dir, folder.database(),
                                           to_scheduler, log);
  }

  // Only the first reason counts: null for the operator's wish, or the step service's failure.
  void shut_down(const std::exception_ptr& reason) {
    shutdown_reason.setter()(reason);
    shutdown.request_stop();
  }

  spdlog::logger& log;
  const std::optional<BaseOptions> base;
  const std::string endpoint;
  StateFolder folder;
  JobStore store;
  const JobHost host;
  const ServiceFacts facts;
  const std::unique_ptr<RequestSockets> sockets;
  Responder responder{*sockets};
  Outcome outcome;
  Outcome shutdown_reason;
  std::stop_source shutdown;

  std::optional<steps::StepService> step_service;
  steps::CallAddress to_steps;  // Empty without a base.

  ActorSystem actors;
  GatewayAddress to_gateway;
  SchedulerAddress to_scheduler;
  std::vector<CheckerAddress> to_checkers{checker_count};
  QueryHandlerAddress for_status;
  QueryHandlerAddress for_history;

  FileServer files{folder.database(), host.confinement, responder};
  Gateway gateway{responder, to_scheduler, for_status, for_history, files, to_steps};
  Checker checker{host, responder, to_scheduler};
  QueryHandler status_queries{folder.database(), facts, responder, for_status};
  QueryHandler history_queries{folder.database(), facts, responder, for_history};
  const std::unique_ptr<Executor> executor;
  Scheduler scheduler;
};

Server::Server(const ServerOptions& options, spdlog::logger& log)
    : parts_(std::make_unique<Parts>(options, log)) {}

Server::~Server() = default;

const std::string& Server::endpoint() const { return parts_->endpoint; }

const std::string& Server::tcp_endpoint() const { return parts_->sockets->tcp_endpoint(); }

steps::CallAddress Server::start_base(const std::stop_token& stop) {
  Parts& parts = *parts_;
  TROUPE_ASSERT(parts.base.has_value());
  // They may still hold the GPUs' memory, and write to the scratch folder.
  if (!parts.folder.lock_ranks())
    parts.log.info("The base loads once the ranks of the earlier service are gone");
  while (!parts.folder.lock_ranks()) {
    if (stop.stop_requested()) throw JobStopped();
    std::this_thread::sleep_for(old_ranks_pause);
  }
  parts.step_service.emplace(
      steps::StepOptions{
          .request = request_for_base(parts.base->settings, parts.host, stop),
          .folder = parts.folder.steps(),
          .room = parts.base->room,
          .max_models = parts.base->max_models,
          .check_room = std::bind_front(check_room_for_save, std::cref(parts.host.confinement))},
      parts.log, [&parts, stop](const std::exception_ptr& error) {
        parts.shut_down(stop.stop_requested() ? nullptr : error);
      });
  parts.to_steps = parts.step_service->address();
  return parts.to_steps;
}

void Server::run(const std::stop_token& stop) {
  Parts& parts = *parts_;
  const ActorSystem::OnFailure end = parts.outcome.setter();
  parts.actors.spawn(parts.gateway.to_bulk, parts.gateway.step_gateway, Blocking::yes, end);
  parts.actors.spawn(parts.files.self, parts.files, Blocking::yes, end);
  parts.actors.spawn(parts.to_gateway, parts.gateway, Blocking::no, end);
  parts.actors.spawn(parts.to_scheduler, parts.scheduler, Blocking::yes, end);
  parts.actors.spawn(parts.for_status, parts.status_queries, Blocking::yes, end);
  parts.actors.spawn(parts.for_history, parts.history_queries, Blocking::yes, end);
  for (CheckerAddress& address : parts.to_checkers)
    parts.actors.spawn(address, parts.checker, Blocking::yes, end);
  parts.to_scheduler.send(message::Start{});
  parts.sockets->start([&parts](Caller caller, std::optional<RequestFrame> frame) {
    parts.to_gateway.send(message::Request{std::move(caller), std::move(frame)});
  });
  const std::stop_callback on_shutdown(parts.shutdown.get_token(),
                                       [&] { parts.to_scheduler.send(message::Shutdown{}); });
  const std::stop_callback on_stop(stop, [&] { parts.shut_down(nullptr); });
  const std::exception_ptr error = parts.outcome.wait();
  parts.for_history.send(message::Shutdown{});
  if (error) std::rethrow_exception(error);
  if (const std::exception_ptr reason = parts.shutdown_reason.wait()) std::rethrow_exception(reason);
}

}  // namespace troupe::service
