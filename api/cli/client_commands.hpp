// The commands that talk to a service. A `job` is an id or a name.
#pragma once

#include <optional>

#include "api/cli/job_arguments.hpp"
#include "api/cli/service_call.hpp"

namespace troupe {

struct SubmitCommand : JobArguments {
  ServiceOptions service;
  int64_t priority = 0;
  std::optional<std::string> request_id;  // Random by default.
  std::string directory;                  // Where relative paths start.
  std::vector<std::string> grid;          // Each is NAME=VALUE,VALUE.
  bool follow = false;
};

struct StatusCommand {
  ServiceOptions service;
  std::string job;
  bool json = false;
};

struct ListCommand {
  ServiceOptions service;
  std::vector<std::string> states;  // None means all.
  int64_t limit = 50;               // 0 for all.
  bool json = false;
};

struct LogsCommand {
  ServiceOptions service;
  std::string job;
  std::optional<int64_t> tail;
  bool follow = false;
  bool json = false;
};

struct SteerCommand {
  std::string operation;  // stop, cancel, pause, resume, retry or priority
  ServiceOptions service;
  std::vector<std::string> jobs;
  std::optional<int64_t> priority;
  bool json = false;
};

struct ResizeCommand {
  ServiceOptions service;
  int64_t slots = 0;
  bool json = false;
};

void run_command(const ResizeCommand& command, const Environment& environment);
void run_command(const SubmitCommand& command, const Environment& environment);
void run_command(const StatusCommand& command, const Environment& environment);
void run_command(const ListCommand& command, const Environment& environment);
void run_command(const LogsCommand& command, const Environment& environment);
void run_command(const SteerCommand& command, const Environment& environment);

}  // namespace troupe
