// The GPU check's command line.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace troupe::gpu_check {

struct Options {
  std::string output = "gpu-check-report";
  std::string only;   // Stages' names with commas between them, or empty for all.
  std::string item;   // Only the items whose names hold this text run.
  int seconds = 450;  // For each stage.
  bool tiny = false;
  bool help = false;

  // `run` gives these.
  std::string revision = "unknown";
  std::string troupe;
  std::string kernel_tests;
  std::string module;
  std::string python;  // Empty if there is none.
  std::string python_library_path;
  std::string peer;
  std::string sanitizer;  // Empty if there is none.
};

// A later option wins. Throws InputError.
Options parse_options(std::span<char* const> words);

std::string_view usage();

}  // namespace troupe::gpu_check
