#include "tests/harness/thread_job.hpp"

#include <spdlog/logger.h>

#include <atomic>
#include <latch>

#include "actors/rank/rank.hpp"
#include "actors/service/prepared_job.hpp"
#include "comm/gloo/gloo_group.hpp"
#include "core/cpu/cpu_device.hpp"
#include "core/random.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "tests/harness/threads.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

// A power of two, so that dividing by it is exact.
constexpr int gradient_step_rate = 4096;

class SilentObserver final : public JobObserver {
 public:
  spdlog::logger& log() override { return log_; }
  void on_transfer(const std::string& /*what*/, int64_t /*done*/, int64_t /*total*/) override {}
  void on_start(const Timetable& /*timetable*/) override {}
  void on_step(const control::StepDone& /*step*/) override {}
  void on_logged(const LoggedStep& /*entry*/) override {}
  void on_evaluation(const control::EvaluationDone& /*evaluation*/) override {}

 private:
  spdlog::logger log_{"silent"};
};

// A hazard shows when one stream lags far behind another, which uniform jitter seldom brings about.
class Delays {
 public:
  Delays(std::optional<uint64_t> seed, int64_t rank)
      : on_(seed.has_value()), key_(RandomKey(seed.value_or(0))[rank]) {}

  void pause(std::string_view who) {
    const RandomKey key = key_[std::hash<std::string_view>()(who)];
    const int64_t one_in = key.below(3) == 0 ? 1 : 30;
    const RandomKey draw = key[calls_++];
    if (on_ && draw[0].below(one_in) == 0)
      std::this_thread::sleep_for(std::chrono::microseconds(draw[1].below(600)));
  }

 private:
  const bool on_;
  const RandomKey key_;
  std::atomic<uint64_t> calls_ = 0;
};

class MeddledGroup final : public Group {
 public:
  MeddledGroup(std::unique_ptr<Group> group, int64_t rank, GroupKind kind, const Meddling& meddling,
               const bool& training)
      : group_(std::move(group)), rank_(rank), kind_(kind), meddling_(meddling), training_(training) {}

  void enqueue(Stream& stream, const Collective& call) override {
    const bool meddles = meddling_.enqueue && (training_ || meddling_.from_the_start);
    meddles ? meddling_.enqueue(rank_, kind_, *group_, stream, call) : group_->enqueue(stream, call);
  }
  void abort() override { group_->abort(); }

 private:
  std::unique_ptr<Group> group_;
  int64_t rank_;
  GroupKind kind_;
  const Meddling& meddling_;
  const bool& training_;
};

}  // namespace

std::vector<double> Trained::losses() const {
  std::vector<double> values;
  for (const control::StepDone& step : steps) values.push_back(step.loss);
  for (const control::EvaluationDone& evaluation : evaluations) values.push_back(evaluation.loss);
  return values;
}

Flags fixture_job(const std::string& model) {
  return {{"model_name_or_path", fixture("models") / model},
          {"dataset_name", fixture("models/rows.jsonl")},
          {"use_cpu", "true"},
          {"cpu_threads", "1"}};
}

Trained try_training(const Flags& flags, const Meddling& meddling) {
  const Scratch scratch;
  SilentObserver observer;
  PreparedJob job({given(flags | Flags{{"output_dir", scratch / "out"}})}, observer);
  const int64_t ranks = job.mesh().ranks();
  MemoryRendezvous rendezvous;
  std::latch all_done(ranks);
  Trained trained{.memory = std::vector<control::Ready>(ranks)};

  trained.errors = run_as_threads(ranks, [&](int64_t index) {
    const control::Assignment assignment = job.assignment(index);
    Delays delays(meddling.delay_seed, index);
    CpuDevice device({.threads = static_cast<int>(assignment.threads),
                      .before_work = [&](std::string_view stream) { delays.pause(stream); }});
    CpuKernels kernels;
    bool training = false;
    const auto connect = [&](GroupKind kind, const GroupSpec& spec) {
      return std::make_unique<MeddledGroup>(connect_gloo_group(spec, rendezvous, std::chrono::seconds(60)),
                                            index, kind, meddling, training);
    };
    const auto on_round = [&](const control::Report& report) {
      if (index != 0) return;
      if (const auto* step = std::get_if<control::StepDone>(&report)) trained.steps.push_back(*step);
      if (const auto* evaluation = std::get_if<control::EvaluationDone>(&report))
        trained.evaluations.push_back(*evaluation);
    };
    std::optional<Rank> rank;
    try {
      rank.emplace(assignment, Backend{device, kernels, device, connect},
                   RankOptions{index, on_round, [&] { delays.pause("actors"); }});
      trained.memory[index] = rank->memory();
      training = true;
      rank->run();
    } catch (...) {
      // Leaving at once breaks this rank's connections, which ends the others.
      rendezvous.abandon();
      all_done.count_down();
      throw;
    }
    all_done.arrive_and_wait();
  });

  if (trained.errors != std::vector<std::string>(ranks)) return trained;
  trained.errors.clear();
  job.publish();
  trained.weights = read_tensors(scratch / "out");
  return trained;
}

Trained train(const Flags& flags, const Meddling& meddling) {
  Trained trained = try_training(flags, meddling);
  if (!trained.errors.empty()) throw RunError("{}", fmt::join(trained.errors, "\n"));
  return trained;
}

Flags gradient_step() {
  return {{"optim", "sgd"},
          {"learning_rate", std::to_string(gradient_step_rate)},
          {"max_grad_norm", "0"},
          {"max_steps", "1"},
          {"per_device_train_batch_size", "7"}};
}

Tensors gradients_in(const std::string& model, const Tensors& after_step) {
  return change_between(read_tensors(fixture("models") / model), after_step, gradient_step_rate);
}

}  // namespace troupe::test
