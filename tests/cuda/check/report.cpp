#include "tests/cuda/check/report.hpp"

#include <chrono>
#include <cstdio>
#include <sstream>

#include "core/error.hpp"

namespace troupe::gpu_check {

Report::Report(std::filesystem::path folder, std::string wanted)
    : folder_(std::move(folder)), wanted_(std::move(wanted)) {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  report_.open(folder_ / "report.txt");
  log_.open(folder_ / "log.txt");
  if (!report_ || !log_) throw InputError("cannot write in {}; name another --output", folder_.string());
}

void Report::say(const std::string& text) {
  const std::lock_guard lock(mutex_);
  report_ << text << std::endl;
  std::puts(text.c_str());
  std::fflush(stdout);
}

void Report::log(const std::string& command, const std::string& output) {
  const std::lock_guard lock(mutex_);
  log_ << "$ " << command << '\n' << output << std::endl;
}

void Report::item(const std::string& name, const std::function<std::string()>& body) {
  if (name.find(wanted_) != std::string::npos) step(name, body);
}

void Report::step(const std::string& name, const std::function<std::string()>& body) {
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  try {
    const std::string found = body();
    record(passed, name, seconds(), found);
  } catch (const Skipped& reason) {
    record(skipped, name, seconds(), reason.what());
  } catch (const std::exception& error) {
    record(failed, name, seconds(), error.what());
  }
}

void Report::record(Verdict verdict, const std::string& name, double seconds, const std::string& text) {
  constexpr std::array words{"ok", "FAILED", "skipped"};
  constexpr size_t longest_line = 400;
  std::string entry = fmt::format("{:<8}{} ({:.0f} s)", words[verdict], name, seconds);
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty()) entry += fmt::format("\n{:<10}{}", "", line.substr(0, longest_line));
  }
  const std::lock_guard lock(mutex_);
  ++counts_[verdict];
  say(entry);
}

bool Report::conclude() {
  say(fmt::format("\n{} passed, {} failed, {} skipped. Every command and its output is in {}",
                  counts_[passed], counts_[failed], counts_[skipped], (folder_ / "log.txt").string()));
  return counts_[failed] == 0;
}

std::string lines_starting(const std::string& text, const std::set<std::string>& prefixes) {
  std::string found;
  std::set<std::string> seen;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    for (const std::string& prefix : prefixes) {
      if (line.starts_with(prefix) && seen.insert(line).second) found.append("\n").append(line);
    }
  }
  return found;
}

}  // namespace troupe::gpu_check
