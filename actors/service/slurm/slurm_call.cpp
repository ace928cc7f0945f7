#include "actors/service/slurm/slurm_call.hpp"

#include "core/error.hpp"
#include "job/side_process.hpp"

namespace troupe::service::slurm {

std::string Answer::last_words() const {
  constexpr size_t most_bytes = 1000;
  return as_one_line(std::string_view(printed).substr(printed.size() - std::min(printed.size(), most_bytes)));
}

Call::Call(std::vector<std::string> command, const Environment& environment, Clock::duration limit)
    : program_(command.front()), deadline_(Clock::now() + limit) {
  try {
    const std::optional<std::filesystem::path> program = find_program(program_, environment);
    if (!program) throw RunError("there is no {} on PATH", program_);
    command.front() = *program;
    output_.emplace(File::in_memory("a Slurm command's output"));
    child_.emplace(
        std::move(command), environment, std::vector<int>{},
        [this](bool cleanly, const std::string&) {
          succeeded_ = cleanly;
          has_ended_ = true;
        },
        ChildProcess::Detached{output_->descriptor()});
  } catch (const std::runtime_error& error) {
    failure_ = error.what();
  }
}

std::optional<Answer> Call::answer() const {
  if (!child_) return Answer{false, failure_};
  if (!has_ended_) {
    if (Clock::now() < deadline_) return std::nullopt;
    return Answer{false, program_ + " timed out"};
  }
  Answer answer{succeeded_, std::string(output_->size(), '\0')};
  output_->read(0, answer.printed.data(), std::ssize(answer.printed));
  return answer;
}

}  // namespace troupe::service::slurm
