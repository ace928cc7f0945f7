#include "actors/service/server.hpp"

#include <spdlog/logger.h>

#include "actors/actor_system.hpp"
#include "actors/outcome.hpp"
#include "actors/service/checker.hpp"
#include "actors/service/gateway.hpp"
#include "actors/service/query_handler.hpp"
#include "actors/service/scheduler.hpp"
#include "comm/control/service_client.hpp"
#include "job/setup/hardware.hpp"

namespace troupe::service {
namespace {

constexpr size_t checker_count = 4;

Slots find_slots(const ServerOptions& options, spdlog::logger& log) {
  const CudaSurvey survey =
      options.use_cpu ? CudaSurvey{} : survey_gpus(options.worker_program, options.environment);
  if (has_unusable_gpu(survey, options.environment))
    throw InputError(
        "this host has a GPU, but it cannot be used: {}. To serve the CPU instead, pass --use_cpu",
        survey.problem);
  if (!survey.problem.empty() && !survey.driver.empty())
    log.warn("serving the CPU, since no GPU can be used: {}", survey.problem);
  const int64_t gpus = survey.problem.empty() ? std::ssize(survey.gpus) : 0;
  const Slots slots(options.slots, gpus, available_cores());
  log.info("Slots: {} on {}; threads for each: {}", slots.count(),
           gpus > 0 ? fmt::format("{} x {}", gpus, survey.gpus[0].name) : "the CPU", slots.threads_each());
  return slots;
}

}  // namespace

// Each member may use those above it.
struct Server::Parts {
  Parts(const ServerOptions& options, spdlog::logger& log)
      : endpoint(service_endpoint_in(options.state_dir)),
        folder(options.state_dir),
        store(folder.database(), {.finished_jobs = options.keep_jobs}),
        host{options.environment,      options.worker_program, std::filesystem::current_path(),
             find_slots(options, log), options.confinement,    folder.ranks_descriptor()},
        facts{options.version, seconds_since_1970(), host.slots.has_gpus(), host.slots.count()},
        sockets(RequestSockets::bind(endpoint, options.tcp)),
        scheduler(folder, store, host, options.max_queued,
                  {actors, to_scheduler, to_checkers, {&for_status, &for_history}, responder, log, [this] {
                     outcome.setter()(nullptr);
                   }}) {}

  ~Parts() {
    sockets->stop();
    actors.stop();
  }

  const std::string endpoint;
  StateFolder folder;
  JobStore store;
  const JobHost host;
  const ServiceFacts facts;
  const std::unique_ptr<RequestSockets> sockets;
  Responder responder{*sockets};
  Outcome outcome;

  ActorSystem actors;
  GatewayAddress to_gateway;
  SchedulerAddress to_scheduler;
  std::vector<CheckerAddress> to_checkers{checker_count};
  QueryHandlerAddress for_status;
  QueryHandlerAddress for_history;

  Gateway gateway{responder, to_scheduler, for_status, for_history};
  Checker checker{host, responder, to_scheduler};
  QueryHandler status_queries{folder.database(), facts, responder, for_status};
  QueryHandler history_queries{folder.database(), facts, responder, for_history};
  Scheduler scheduler;
};

Server::Server(const ServerOptions& options, spdlog::logger& log)
    : parts_(std::make_unique<Parts>(options, log)) {}

Server::~Server() = default;

const std::string& Server::endpoint() const { return parts_->endpoint; }

const std::string& Server::tcp_endpoint() const { return parts_->sockets->tcp_endpoint(); }

void Server::run(const std::stop_token& stop) {
  Parts& parts = *parts_;
  const ActorSystem::OnFailure end = parts.outcome.setter();
  parts.actors.spawn(parts.to_gateway, parts.gateway, Blocking::no, end);
  parts.actors.spawn(parts.to_scheduler, parts.scheduler, Blocking::yes, end);
  parts.actors.spawn(parts.for_status, parts.status_queries, Blocking::yes, end);
  parts.actors.spawn(parts.for_history, parts.history_queries, Blocking::yes, end);
  for (CheckerAddress& address : parts.to_checkers)
    parts.actors.spawn(address, parts.checker, Blocking::yes, end);
  parts.to_scheduler.send(message::Start{});
  parts.sockets->start([&parts](Caller caller, std::optional<std::string> frame) {
    parts.to_gateway.send(message::Request{std::move(caller), std::move(frame)});
  });
  const std::stop_callback on_stop(stop, [&] { parts.to_scheduler.send(message::Shutdown{}); });
  const std::exception_ptr error = parts.outcome.wait();
  parts.for_history.send(message::Shutdown{});
  if (error) std::rethrow_exception(error);
}

}  // namespace troupe::service
