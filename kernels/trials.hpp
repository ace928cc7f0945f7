// The kernel self-check's interface to its caller: what earlier trials found, and who is told of a new one.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace troupe {

// What is wrong with some kernel, if anything is. It is a clause, such as "it gave 3 where 4 is right".
using Defect = std::optional<std::string>;

// One kernel at one shape.
struct Trial {
  std::string engine;        // Whose kernel it is, such as "cuDNN's attention".
  std::string subject;       // All else that decides the outcome on one GPU.
  bool has_fallback = true;  // If not, a fault in it is a failure like any other.

  bool operator==(const Trial&) const = default;
};

// This base class remembers nothing, and has every kernel compared.
class Trials {
 public:
  // Runs the kernel on seeded data, which also loads it. With `compare`, it also judges the results. Throws
  // RunError if the device faults.
  using Run = std::function<Defect(bool compare)>;

  virtual ~Trials() = default;

  // Does not run a kernel that is known to be wrong. Any thread may call it.
  virtual Defect find_defect(const Trial& /*trial*/, const Run& run) { return run(true); }
};

}  // namespace troupe
