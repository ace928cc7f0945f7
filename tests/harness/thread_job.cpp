#include "tests/harness/thread_job.hpp"

#include <spdlog/logger.h>

#include <atomic>
#include <fstream>
#include <latch>
#include <nlohmann/json.hpp>
#include <numeric>

#include "actors/rank/checkpointer.hpp"
#include "actors/rank/rank.hpp"
#include "comm/tcp/tcp_group.hpp"
#include "core/cpu/cpu_device.hpp"
#include "core/random.hpp"
#include "job/output/output_folder.hpp"
#include "job/setup/prepared_job.hpp"
#include "kernels/cpu/cpu_kernels.hpp"
#include "model/weights/model_folder.hpp"
#include "tests/harness/silent_observer.hpp"
#include "tests/harness/threads.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

// A power of two, so that dividing by it is exact.
constexpr int gradient_step_rate = 4096;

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

control::Scored scores_of(const control::Generation& generation) {
  control::Scored scored{generation.id};
  for (const Completion& completion : generation.completions)
    scored.advantages.push_back(std::reduce(completion.ids.begin(), completion.ids.end()) % 5 / 2.0 - 0.9);
  return scored;
}

}  // namespace

std::vector<double> Trained::losses() const {
  std::vector<double> values;
  values.reserve(steps.size() + evaluations.size());
  for (const control::StepDone& step : steps) values.push_back(step.loss);
  for (const control::EvaluationDone& evaluation : evaluations) values.push_back(evaluation.loss);
  return values;
}

Flags fixture_job(const std::string& model) {
  const std::filesystem::path own_rows = fixture("models") / model / "rows.jsonl";
  return {{"model_name_or_path", fixture("models") / model},
          {"dataset_name", std::filesystem::exists(own_rows) ? own_rows : fixture("models/rows.jsonl")},
          {"use_cpu", "true"},
          {"cpu_threads", "1"},
          {"save_strategy", "no"}};
}

Flags holding_out(const Flags& job, const Scratch& scratch) {
  std::ifstream lines(job.at("dataset_name"));
  std::string rows;
  for (std::string line; std::getline(lines, line);) {
    Json row = Json::parse(line);
    row["input_ids"][0] = row["input_ids"][0] == 1 ? 2 : 1;
    rows += row.dump() + "\n";
  }
  return job | Flags{{"dataset_name", scratch.write("other-rows.jsonl", rows)},
                     {"eval_dataset_name", job.at("dataset_name")}};
}

Flags random_job(const Scratch& scratch, const Json& config, const std::vector<int64_t>& lengths) {
  constexpr int64_t vocabulary_size = 37;
  Json whole = {{"model_type", "llama"},   {"vocab_size", vocabulary_size}, {"hidden_size", 16},
                {"intermediate_size", 20}, {"num_hidden_layers", 2},        {"num_attention_heads", 2},
                {"initializer_range", 0.2}};
  whole.update(config);
  std::filesystem::create_directory(scratch / "model");
  create_random_model({whole, "the test"}, 1, scratch / "model");
  std::string rows;
  for (size_t row = 0; row < lengths.size(); ++row) {
    std::vector<int64_t> ids(lengths[row]);
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = RandomKey(row)[i].below(vocabulary_size);
    // Every other row has a prompt, so that ranks get unequal numbers of targets.
    std::vector<int64_t> labels = ids;
    std::fill_n(labels.begin(), row % 2 * ids.size() / 2, ignored_label);
    rows += Json{{"input_ids", ids}, {"labels", labels}}.dump() + "\n";
  }
  return fixture_job("llama") | Flags{{"model_name_or_path", scratch / "model"},
                                      {"dataset_name", scratch.write("rows.jsonl", rows)}};
}

Trained try_training(const Flags& flags, const Meddling& meddling) {
  const Scratch scratch;
  SilentObserver observer;
  JobRequest request{given(flags)};
  if (meddling.predicts) {
    request.task = JobTask::predict;
    request.stop_ids.emplace();
  }
  const JobSetup setup(request, observer.log());
  OutputFolder output(scratch / "out", false);
  const PreparedJob job(setup, request, output.path(), observer, [](const Manifest&) { return nullptr; });
  if (!meddling.predicts) job.outline().lay_out(output.staging());
  const int64_t ranks = setup.mesh.ranks();
  MemoryRendezvous rendezvous;
  rendezvous.put(export_key, "");
  std::latch all_done(ranks);
  Trained trained{.memory = std::vector<control::Ready>(ranks)};

  trained.errors = run_as_threads(ranks, [&](int64_t index) {
    const control::Assignment assignment = job.assignment(index,
                                                          {.machines = std::vector<int64_t>(ranks),
                                                           .settings = setup.given,
                                                           .workload = job.workload(),
                                                           .resumption = job.fresh_start()},
                                                          setup.mesh);
    Delays delays(meddling.delay_seed, index);
    CpuDevice device({.threads = static_cast<int>(assignment.threads),
                      .trace = index == 0 ? meddling.trace : nullptr,
                      .before_work = [&](std::string_view stream) {
                        delays.pause(stream);
                        if (meddling.before_work) meddling.before_work(index, stream);
                      }});
    CpuKernels kernels;
    bool training = false;
    const auto connect = [&](GroupKind kind, const GroupSpec& spec) {
      return std::make_unique<MeddledGroup>(connect_tcp_group(spec, rendezvous, meddling.collective_timeout),
                                            index, kind, meddling, training);
    };
    std::optional<Rank> rank;
    const auto on_round = [&](const control::Report& report) {
      const auto* generation = std::get_if<control::Generation>(&report);
      if (generation != nullptr) rank->obey(scores_of(*generation));
      if (index != 0) return;
      if (generation != nullptr) trained.generations.push_back(*generation);
      if (const auto* row = std::get_if<control::Completed>(&report))
        trained.completions[row->row] = row->ids;
      if (const auto* step = std::get_if<control::StepDone>(&report)) trained.steps.push_back(*step);
      if (const auto* saved = std::get_if<control::Saved>(&report)) trained.saves.push_back(*saved);
      if (const auto* evaluation = std::get_if<control::EvaluationDone>(&report))
        trained.evaluations.push_back(*evaluation);
    };
    try {
      rank.emplace(assignment, Backend{device, kernels, device, kernels, rendezvous, connect},
                   RankOptions{index, on_round, [&] { delays.pause("actors"); },
                               meddling.hooks ? meddling.hooks(index) : std::vector<Hook*>(),
                               meddling.objective, meddling.make_driver});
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
  if (meddling.predicts) return trained;
  output.publish();
  trained.weights = read_tensors(scratch / "out");
  return trained;
}

Trained train(const Flags& flags, const Meddling& meddling) {
  Trained trained = try_training(flags, meddling);
  if (!trained.errors.empty()) throw RunError("{}", fmt::join(trained.errors, "\n"));
  return trained;
}

std::vector<std::vector<int32_t>> complete(const Flags& flags,
                                           const std::vector<std::vector<int32_t>>& prompts,
                                           int64_t new_tokens, const Meddling& meddling) {
  const Scratch scratch;
  std::string rows;
  for (const std::vector<int32_t>& prompt : prompts) rows += Json{{"input_ids", prompt}}.dump() + "\n";
  Flags job = Flags{{"temperature", "0"}, {"max_completion_length", std::to_string(new_tokens)}} | flags |
              Flags{{"eval_dataset_name", scratch.write("prompts.jsonl", rows)}};
  job.erase("dataset_name");
  Meddling predicting = meddling;
  predicting.predicts = true;
  std::vector<std::vector<int32_t>> completions;
  for (const auto& [row, ids] : train(job, predicting).completions) completions.push_back(ids);
  return completions;
}

Flags gradient_step() {
  return {{"optim", "sgd"},
          {"learning_rate", std::to_string(gradient_step_rate)},
          {"max_grad_norm", "0"},
          {"max_steps", "1"},
          {"per_device_train_batch_size", "7"}};
}

std::vector<Flags> mixed_layouts() {
  const auto layout = [](int data, int tensor, int sequence, int stage, int micro_batch) {
    return Flags{{"num_processes", std::to_string(data * tensor * sequence)},
                 {"tensor_parallel_size", std::to_string(tensor)},
                 {"sequence_parallel_size", std::to_string(sequence)},
                 {"zero_stage", std::to_string(stage)},
                 {"per_device_train_batch_size", std::to_string(micro_batch)},
                 {"gradient_accumulation_steps", std::to_string(ceil_div(7, int64_t{data} * micro_batch))}};
  };
  const Flags recomputed{{"gradient_checkpointing", "true"}};
  return {layout(1, 1, 1, 0, 2) | recomputed,
          layout(3, 1, 1, 1, 1),
          layout(1, 2, 1, 0, 3),
          layout(1, 1, 3, 2, 4) | Flags{{"offload_optimizer_device", "cpu"}},
          layout(2, 2, 1, 3, 2) | recomputed,
          layout(1, 2, 2, 3, 7) | recomputed | Flags{{"offload_param_device", "cpu"}},
          layout(2, 1, 2, 3, 3) | Flags{{"offload_optimizer_device", "cpu"}}};
}

Tensors gradients_in(const std::string& model, const Tensors& after_step) {
  return change_between(read_tensors(fixture("models") / model), after_step, gradient_step_rate);
}

}  // namespace troupe::test
