// Owns the report, and the log of every command's output. Both are written as they grow, so a check that is
// killed leaves what it had found. Any thread may add to them.
#pragma once

#include <array>
#include <filesystem>
#include <fstream>
#include <functional>
#include <mutex>
#include <set>
#include <string>

namespace troupe::gpu_check {

// Thrown by an item that does not apply to this machine.
struct Skipped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Report {
 public:
  // It passes over the items whose names lack `wanted`.
  explicit Report(std::filesystem::path folder, std::string wanted = "");

  const std::filesystem::path& folder() const { return folder_; }

  // Adds to the report and to standard output.
  void say(const std::string& text);
  void log(const std::string& command, const std::string& output);

  // Runs one item, which returns what it found or fails by throwing.
  void item(const std::string& name, const std::function<std::string()>& body);

  // The same for a step that the other items need, whatever its name.
  void step(const std::string& name, const std::function<std::string()>& body);

  // Says the counts, and returns whether nothing failed.
  bool conclude();

 private:
  enum Verdict { passed, failed, skipped };

  void record(Verdict verdict, const std::string& name, double seconds, const std::string& text);

  const std::filesystem::path folder_;
  const std::string wanted_;
  std::recursive_mutex mutex_;
  std::ofstream report_;
  std::ofstream log_;
  std::array<int, 3> counts_{};
};

// The distinct lines that start with one of the prefixes, each after a line break.
std::string lines_starting(const std::string& text, const std::set<std::string>& prefixes);

}  // namespace troupe::gpu_check
