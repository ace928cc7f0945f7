// Reads the frames of the step service's operations. It checks only their form: the desk checks the values.
#pragma once

#include <array>

#include "actors/service/requests/responder.hpp"
#include "actors/steps/calls.hpp"

namespace troupe::service {

constexpr size_t largest_job_request = 256 << 10;

inline constexpr auto step_operations = std::to_array<std::string_view>(
    {"steps", "describe", "open_session", "heartbeat", "finish_session", "create_model", "load_model",
     "forward", "forward_backward", "optim_step", "save", "create_sampler", "sample", "await", "list_saves",
     "delete_save", "list_files", "read_file"});

// In the order of steps::SaveKind.
inline constexpr auto save_kind_names =
    std::to_array<std::string_view>({"weights", "sampler_weights", "external_weights"});

// A part of one of a save's files.
struct FilePiece {
  std::string revision;
  std::string name;
  int64_t offset = 0;
};

// What a request says about its reply, which the desk need not know.
struct ReplyForm {
  const char* id_name = "";  // The key for a reply::Id.
  bool is_binary = false;
  std::optional<FilePiece> piece;
};

struct StepOperation {
  steps::Request request;
  ReplyForm form;
};

// Takes the result of unpack_outline.
bool is_step_request(const Json& outline);

// Sets `asker.tag`. A request whose numbers can be read, but not the rest, comes back as request::Flawed.
// Any other fault throws InputError.
StepOperation read_step_request(std::string_view frame, Asker& asker);

}  // namespace troupe::service
