// The bodies that the Tinker SDK exchanges as protobuf: a pass, its scores, and samples.
#pragma once

#include <string>
#include <string_view>

#include "actors/steps/calls.hpp"

namespace troupe::tinker {

// Throws InputError only if the request's numbers cannot be read. Any other fault makes it Flawed.
steps::request::UseModel read_pass(std::string_view body);

std::string scores_body(const steps::reply::Scores& scores);
std::string samples_body(const steps::reply::Samples& samples);

}  // namespace troupe::tinker
