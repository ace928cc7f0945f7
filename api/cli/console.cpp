#include "api/cli/console.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <mutex>

#include "api/cli/error_output.hpp"
#include "api/cli/scoring.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

int64_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// One line that fits the terminal, since a wrapped one could not be redrawn.
std::string bar_line(const std::string& before, int64_t done, int64_t total, const std::string& after) {
  const int64_t room = terminal_width() - 1;
  const int64_t cells = std::clamp<int64_t>(room - std::ssize(before) - std::ssize(after) - 4, 0, 30);
  const int64_t filled = total > 0 ? cells * std::min(done, total) / total : 0;
  const std::string bar = cells < 5 ? " " : fmt::format(" [{:=<{}}{: <{}}] ", "", filled, "", cells - filled);
  return (before + bar + after).substr(0, room);
}

}  // namespace

std::string duration_text(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
}

// Keeps the bar below the log lines.
class Console::Sink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit Sink(bool has_bar) : has_bar_(has_bar) {}

  bool has_bar() const { return has_bar_; }

  void show_bar(std::string bar) {
    const std::lock_guard lock(mutex_);
    bar_ = std::move(bar);
    if (has_bar_) print("");
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const std::string_view text(message.payload.data(), message.payload.size());
    print(fmt::format("{}{}\n", message.level == spdlog::level::warn ? "warning: " : "", text));
  }

  void flush_() override {}

  void print(const std::string& lines) { output_.write(has_bar_ ? "\r\x1b[K" + lines + bar_ : lines); }

  const bool has_bar_;
  std::string bar_;
  ErrorOutput output_;
};

Console::Console(const Environment& environment, const std::string& log_level, bool allow_bar)
    : sink_(std::make_shared<Sink>(allow_bar && ::isatty(STDERR_FILENO) != 0 &&
                                   environment.get("TERM") != "dumb")),
      log_(std::make_unique<spdlog::logger>("troupe", sink_)) {
  log_->set_level(spdlog::level::from_str(log_level));
}

Console::~Console() { sink_->show_bar(""); }

void Console::on_transfer(const std::string& what, int64_t bytes_done, int64_t bytes_total) {
  // A transfer that is over within one interval never shows.
  if (std::exchange(transfer_, what) != what) last_shown_ = std::chrono::steady_clock::now();
  if (bytes_done == bytes_total) return sink_->show_bar("");
  if (!is_due(sink_->has_bar() ? 100ms : 5s)) return;
  const std::string amount = fmt::format("{} of {} MiB", bytes_done >> 20, bytes_total >> 20);
  if (sink_->has_bar()) return sink_->show_bar(bar_line(what, bytes_done, bytes_total, amount));
  log_->info("{}: {}", what, amount);
}

void Console::on_start(const StepSchedule& schedule, int64_t steps_done) {
  steps_ = schedule.steps();
  first_step_ = steps_done + 1;
  sink_->show_bar(bar_line(fmt::format("{}/{}", steps_done, steps_), steps_done, steps_,
                           schedule.evaluates_after(steps_done) ? "evaluating" : "starting"));
}

void Console::on_step(const control::StepDone& step) {
  steps_done_ = step.step;
  // The first step also pays for touching fresh memory, so the second replaces it.
  const double weight =
      std::max(0.05, 1.0 / static_cast<double>(std::max<int64_t>(1, step.step - first_step_)));
  step_seconds_ += weight * (step.seconds - step_seconds_);
  step_tokens_ += weight * (static_cast<double>(step.tokens) - step_tokens_);
  if (!sink_->has_bar() || (!is_due(100ms) && step.step != steps_)) return;
  sink_->show_bar(bar_line(fmt::format("{}/{}", step.step, steps_), step.step, steps_,
                           fmt::format("loss {:.4f}  {:.0f} tokens/s  {} left", step.loss,
                                       step_tokens_ / step_seconds_, duration_text(seconds_left()))));
}

void Console::on_logged(const LoggedStep& entry) {
  // A step of GRPO that takes up an earlier generation has no new tokens.
  const std::string rate =
      entry.tokens_per_second > 0 ? fmt::format("  {:.0f} tokens/s", entry.tokens_per_second) : "";
  const std::string pace =
      sink_->has_bar() ? "" : fmt::format("{}  {} left", rate, duration_text(seconds_left()));
  double worst_load = 0;
  for (const auto& [block, load] : entry.expert_load) worst_load = std::max(worst_load, load);
  const std::string load = entry.expert_load.empty() ? "" : fmt::format("  expert_load {:.2f}", worst_load);
  log_->info("step {}/{}  loss {:.4f}{}  grad_norm {:.4g}  lr {:.3g}{}{}", entry.last.step, steps_,
             entry.loss, main_metrics_text(entry.metrics), entry.last.grad_norm, entry.last.learning_rate,
             load, pace);
}

void Console::on_evaluation(const control::EvaluationDone& evaluation) {
  log_->info("step {}/{}  eval_loss {:.4f}{}", evaluation.step, steps_, evaluation.loss,
             metrics_text(evaluation.metrics));
}

double Console::seconds_left() const { return step_seconds_ * static_cast<double>(steps_ - steps_done_); }

bool Console::is_due(std::chrono::milliseconds interval) {
  const auto now = std::chrono::steady_clock::now();
  if (now - last_shown_ < interval) return false;
  last_shown_ = now;
  return true;
}

}  // namespace troupe
