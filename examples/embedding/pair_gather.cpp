// pair_gather MODEL DATA OUTPUT_DIR: after each update, ranks {0, 1} and {2, 3} each all-gather their ZeRO
// shards of the gradient, at the same time. The squares of the two pairs' norms add up to that of the step's
// grad_norm.
#include <cmath>
#include <cstdio>
#include <numeric>
#include <troupe/hooks.hpp>
#include <troupe/job.hpp>

namespace {

class PairGather final : public troupe::StepHook {
 public:
  void plan(troupe::HookPlanner& planner) override {
    rank_ = planner.rank();
    const int64_t first = rank_ / 2 * 2;
    both_ = planner.allocate(2 * planner.gradient().size);
    planner.all_gather({"pair", {first, first + 1}}, planner.gradient(), both_);
  }

  void after_step(troupe::FinishedStep& step) override {
    if (rank_ % 2 != 0) return;
    const std::vector<float> values = step.read(both_);
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    std::printf("step %ld: ranks %ld and %ld have norm %.6f\n", step.step(), rank_, rank_ + 1,
                std::sqrt(squares));
    std::fflush(stdout);
  }

 private:
  int64_t rank_ = 0;
  troupe::DeviceFloats both_;
};

troupe::StepHooks make_hooks(const std::string& /*text*/) {
  troupe::StepHooks hooks;
  hooks.push_back(std::make_unique<PairGather>());
  return hooks;
}

void show(const troupe::JobUpdate& update) {
  const auto* step = std::get_if<troupe::event::Step>(&update);
  if (step == nullptr) return;
  std::printf("step %ld: loss %.4f, grad_norm %.6f\n", step->step, step->loss, step->grad_norm);
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) try {
  // Each rank is this program, started again.
  if (const std::optional<int> status = troupe::rank_main(argc, argv, make_hooks)) return *status;

  if (argc != 4) throw troupe::Refusal("usage: pair_gather MODEL DATA OUTPUT_DIR");
  troupe::JobOptions options;
  options.settings = {{"model_name_or_path", argv[1]},
                      {"dataset_name", argv[2]},
                      {"output_dir", argv[3]},
                      {"num_processes", "4"},
                      {"zero_stage", "2"},
                      {"per_device_train_batch_size", "1"},
                      {"max_steps", "5"}};
  options.hooks = "";
  options.on_event = show;

  const troupe::event::Ended ended = troupe::Job(options).wait();
  if (!ended.succeeded()) throw std::runtime_error(ended.message);
  std::printf("The model is in %s\n", argv[3]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
