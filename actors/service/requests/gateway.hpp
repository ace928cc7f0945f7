// Turns each frame into a typed message for the actor that can answer it, or refuses it. It never waits.
#pragma once

#include "actors/service/protocol.hpp"
#include "actors/service/requests/step_gateway.hpp"
#include "actors/service/sharing/file_server.hpp"

namespace troupe::service {

// With file_operations and step_operations, these are all that the gateway takes.
inline constexpr auto job_operations = std::to_array<std::string_view>(
    {"submit", "status", "list", "find", "compare", "stop", "cancel", "pause", "resume", "priority", "retry",
     "events", "logs", "metrics", "info", "resize"});

using Operation = std::variant<message::Submit, message::Steer, message::Prioritize, message::Retry,
                               message::ResizeService, message::Status, message::List, message::Find,
                               message::Compare, message::Events, message::Metrics, message::Info>;

// Sets `asker.tag` as soon as it is parsed, so that a refusal carries the tag too. Throws InputError.
Operation read_request(std::string_view frame, Asker& asker);

class Gateway {
 public:
  // `for_status` answers only `status` requests, so that no long list or curve delays them. `steps`
  // is empty if the service has no base model.
  Gateway(Responder& responder, const SchedulerAddress& scheduler, const QueryHandlerAddress& for_status,
          const QueryHandlerAddress& for_history, FileServer& files, const steps::CallAddress& steps)
      : step_gateway(responder, steps, to_bulk),
        responder_(responder),
        scheduler_(scheduler),
        for_status_(for_status),
        for_history_(for_history),
        files_(files) {}

  void on(message::Request request);

  // The server spawns this as an actor that may block.
  StepGatewayAddress to_bulk;
  StepGateway step_gateway;

 private:
  Responder& responder_;
  const SchedulerAddress& scheduler_;
  const QueryHandlerAddress& for_status_;
  const QueryHandlerAddress& for_history_;
  FileServer& files_;
};

}  // namespace troupe::service
