// What the dashboard shows of the step service: a bounded part of its clients, and totals of all.
#pragma once

#include "comm/control/packed_json.hpp"

namespace troupe::dashboard {

constexpr size_t most_shown_clients = 50;
constexpr size_t most_shown_models = 10;  // Of each client.

// Takes a `steps` reply, and keeps the busiest clients and models, in their order. It cuts the digest in an
// owner short, and adds `totals`, and each client's `model_count`.
Json summary_of_steps(Json reply);

}  // namespace troupe::dashboard
