// Turns the program's arguments into one command.
#pragma once

#include <variant>

#include "actors/rank/worker.hpp"
#include "api/cli/client_commands.hpp"
#include "api/cli/commands.hpp"
#include "api/cli/file_commands.hpp"
#include "job/rewards/score_command.hpp"
#include "job/setup/data_reader.hpp"

namespace troupe {

// The help or the version.
struct PrintCommand {
  std::string text;
};

using Command =
    std::variant<PrintCommand, TrainCommand, EvaluateCommand, PredictCommand, ExportCommand, PlanCommand,
                 DataCommand, VerifyCommand, GenerateCommand, MergeCommand, DemoCommand, DoctorCommand,
                 ServeCommand, KeysCommand, SubmitCommand, StatusCommand, ListCommand, LogsCommand,
                 SteerCommand, ResizeCommand, UploadCommand, DownloadCommand, FilesCommand, RemoveCommand,
                 WorkerArguments, SurveyArguments, ReaderArguments, ScorerArguments, SlurmJobCommand>;

// Takes the arguments after the program's name. Throws InputError.
Command parse_command_line(std::vector<std::string> arguments);

}  // namespace troupe
