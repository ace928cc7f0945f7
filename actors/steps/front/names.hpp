// The forms of ids and of saves' paths. Each id starts with its session's, so no table need hold them:
//   model    SESSION:train:NUMBER
//   sampler  SESSION:sample:NUMBER
//   future   MODEL:NUMBER or SAMPLER:NUMBER, where a model's number 0 is its opening
#pragma once

#include <string>
#include <string_view>

#include "actors/steps/calls.hpp"
#include "actors/steps/front/limits.hpp"

namespace troupe::steps::front {

std::string new_session_id();  // 128 random bits.
int64_t random_seed();

std::string model_id(const std::string& session, int64_t number);
std::string sampler_id(const std::string& session, int64_t number);
std::string future_id(const std::string& source, int64_t number);
std::string session_of(std::string_view id);
bool is_model_id(std::string_view text);

// A client's text for a message: quoted, escaped, valid UTF-8 and short.
std::string shown(std::string_view text);

const char* name_of(SaveKind kind);

// Throws InputError unless the name can be that of one folder, and of none of the service's own.
void check_save_name(const std::string& name, const Limits& limits);

struct SavePath {
  std::string model;
  SaveKind kind = SaveKind::weights;
  std::string name;

  // Throws InputError.
  static SavePath parse(const std::string& text, const Limits& limits);
  std::string text() const;
};

}  // namespace troupe::steps::front
