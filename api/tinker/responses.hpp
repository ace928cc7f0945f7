// The desk's replies as the Tinker SDK expects them. The SDK repeats a request after 408, 409, 429 or 5xx,
// and a poll without any pause after 408 or 5xx, so a lasting refusal gets none of these.
#pragma once

#include <functional>
#include <string>

#include "actors/steps/calls.hpp"
#include "api/http/http_server.hpp"

namespace troupe::tinker {

using Response = HttpServer::Response;

// The SDK raises at once, as it would not for 500.
constexpr int failure_status = 424;

// Words the reply to one request, unless that is a refusal.
using Wording = std::function<Response(const steps::Reply&)>;

// For a request that is one call to the desk, other than those about saves.
Wording wording_for(const steps::Request& request);

Response fixed_json(std::string text);
Response error_response(int status, const std::string& detail);
Response refusal_response(const steps::reply::Refusal& refusal);

// The newest first.
Response checkpoints_response(const steps::reply::Saves& saves, int64_t offset, int64_t limit);
Response weights_info_response(const steps::reply::Base& base, const LoraShape& shape);
Response training_run_response(const std::string& model, const std::string& owner,
                               const steps::reply::Base& base, const steps::reply::Saves& saves, int64_t now);
// Each file's link is `folder_url` and its name.
Response links_response(const steps::reply::Files& files, const std::string& folder_url, int64_t expires);

}  // namespace troupe::tinker
