// The desk's replies as the protocol's fields.
#pragma once

#include "actors/service/requests/step_requests.hpp"

namespace troupe::service {

// Opens and reads the files of a reply::Files. Throws Refusal, whose message has none of the service's paths.
Json step_reply_fields(const steps::Reply& reply, const ReplyForm& form);

}  // namespace troupe::service
