// The jobs that the soak runs, and their folders.
#pragma once

#include <array>

#include "core/random.hpp"
#include "tests/support/files.hpp"
#include "tests/support/flags.hpp"

namespace troupe::test {

constexpr int64_t soak_steps = 150;

enum class JobKind { supervised, experts, qlora, dpo, grpo };
constexpr std::array job_kind_names{"supervised", "experts", "QLoRA", "DPO", "GRPO"};

// All but the first are elastic.
enum class Hosting { fixed, one_machine, machines, service };
constexpr std::array hosting_names{"with fixed ranks", "elastic, on one machine",
                                   "elastic, on several machines", "elastic, in the service"};

// One job's inputs and outputs.
class Site {
 public:
  explicit Site(JobKind kind);

  JobKind kind() const { return kind_; }
  std::filesystem::path operator/(std::string_view name) const { return scratch_ / name; }
  std::filesystem::path inputs() const { return scratch_ / "inputs"; }
  std::filesystem::path output() const { return scratch_ / "broken"; }

  bool has_sound_inputs() const { return has_sound_inputs_; }
  void restore_inputs();
  void remove_inputs();
  void change_inputs(bool weights);

  // 0 if there is none.
  int64_t newest_checkpoint() const;

  bool has_model() const;

 private:
  const JobKind kind_;
  Scratch scratch_;
  bool has_sound_inputs_ = false;
};

// The settings that shape an elastic job's result. Alone, they train on one rank.
Flags elastic_recipe(const Site& site, int64_t seed);

// A recipe, a layout and a pace of saving, drawn from the key.
Flags fixed_job(const Site& site, RandomKey key);

// The recipe, with a layout and a pace of saving that are drawn from the key.
Flags elastic_job(const Site& site, int64_t seed, RandomKey key);

}  // namespace troupe::test
