// Speed and memory on one GPU, beside eager and compiled PyTorch's on the same weights and rows.
#include <cmath>

#include "core/error.hpp"
#include "tests/cuda/check/speed_job.hpp"

namespace troupe::gpu_check {
namespace {

using namespace std::chrono_literals;

// The first step is also a test at full size. A loss is a mean, so it is held to one unit of bf16's rounding.
std::string compare_first_steps(const Measured& ours, const Measured& peer) {
  std::string text;
  bool agree = true;
  for (const auto& [key, tolerance] : {std::pair{"loss", 0x1p-8}, std::pair{"grad_norm", 16 * 0x1p-8}}) {
    const auto value = [key = key](const Measured& side) {
      return side.first_step.at(key).is_null() ? std::nan("") : side.first_step.at(key).get<double>();
    };
    text += fmt::format("\n{} of step 1: {:.5g}, and {:.5g} in troupe", key, value(peer), value(ours));
    agree = agree && std::abs(value(ours) / value(peer) - 1) <= tolerance;
  }
  if (!agree) throw RunError("{}\nthe two should agree", text);
  return text;
}

// Both sides get the largest micro-batch that PyTorch can hold.
void run_side_by_side(const Stage& stage, SpeedJob& job, bool has_pytorch, bool compiled) {
  const int64_t rows = std::max<int64_t>(1, job.peer_rows());
  std::optional<Measured> ours;
  stage.report.item(job.title("troupe", rows), [&] {
    ours = job.run_troupe(rows);
    return job.figures(*ours) + ours->notes;
  });
  if (!has_pytorch) return;
  stage.report.item(job.title(compiled ? "torch.compile" : "PyTorch", rows), [&] {
    const Measured peer = job.run_pytorch(rows, compiled);
    std::string text = job.figures(peer);
    if (!ours) return text;
    if (!stage.options.tiny)
      text +=
          fmt::format("\ntroupe is {:.2f} times as fast", ours->tokens_per_second / peer.tokens_per_second);
    return text + compare_first_steps(*ours, peer);
  });
}

// Importing them would take many seconds.
bool find_pytorch(const Stage& stage) {
  const std::string program =
      "from importlib.metadata import version as v; "
      "print('torch', v('torch'), 'and transformers', v('transformers'))";
  bool found = false;
  stage.report.step("looking for PyTorch", [&] {
    if (stage.options.python.empty()) throw Skipped("there is no python3; PYTHON can name an interpreter");
    stage.runner.require_time();
    try {
      std::string versions = stage.runner.run({stage.options.python, "-c", program}, 15s,
                                              {{"LD_LIBRARY_PATH", stage.options.python_library_path}});
      found = true;
      return versions;
    } catch (const RunError&) {
      throw Skipped(stage.options.python + " lacks torch or transformers; PYTHON can name another");
    }
  });
  return found;
}

}  // namespace

void check_speed(const Stage& stage) {
  const bool has_pytorch = find_pytorch(stage);
  std::vector<SpeedJob> jobs;
  for (const Shape& shape : speed_shapes(stage))
    run_side_by_side(stage, jobs.emplace_back(stage, shape), has_pytorch, false);
  for (SpeedJob& job : jobs) {
    if (job.own_rows() <= std::max<int64_t>(1, job.peer_rows())) continue;
    stage.report.item(job.title("troupe", job.own_rows()),
                      [&] { return job.figures(job.run_troupe(job.own_rows())); });
  }
}

void check_family_speed(const Stage& stage) {
  const bool has_pytorch = find_pytorch(stage);
  for (const Shape& shape : family_shapes(stage)) {
    SpeedJob job(stage, shape);
    run_side_by_side(stage, job, has_pytorch, false);
  }
}

void check_compile(const Stage& stage) {
  if (!find_pytorch(stage)) return;
  for (const Shape& shape : speed_shapes(stage)) {
    SpeedJob job(stage, shape);
    run_side_by_side(stage, job, true, true);
  }
}

}  // namespace troupe::gpu_check
