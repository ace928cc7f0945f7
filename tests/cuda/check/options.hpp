// The GPU check's command line.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace troupe::gpu_check {

struct Options {
  std::string output = "gpu-check-report";
  std::string only;  // One stage's name, or empty for all.
  int seconds = 450;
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
};

// A later option wins. Throws InputError.
Options parse_options(std::span<char* const> words);

std::string_view usage();

}  // namespace troupe::gpu_check
