// Turns each frame into a typed message for the actor that can answer it, or refuses it. It never waits.
#pragma once

#include "actors/service/protocol.hpp"

namespace troupe::service {

using Operation = std::variant<message::Submit, message::Steer, message::Status, message::List,
                               message::Events, message::Metrics, message::Info>;

// Gives the asker its tag as soon as that is known, so that a refusal has it too. Throws InputError.
Operation read_request(std::string_view frame, Asker& asker);

class Gateway {
 public:
  // One query handler does nothing but `status`, so that no long list or curve holds that up.
  Gateway(Responder& responder, const SchedulerAddress& scheduler, const QueryHandlerAddress& for_status,
          const QueryHandlerAddress& for_history)
      : responder_(responder), scheduler_(scheduler), for_status_(for_status), for_history_(for_history) {}

  void on(message::Request request);

 private:
  Responder& responder_;
  const SchedulerAddress& scheduler_;
  const QueryHandlerAddress& for_status_;
  const QueryHandlerAddress& for_history_;
};

}  // namespace troupe::service
