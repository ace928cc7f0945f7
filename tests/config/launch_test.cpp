#include <gtest/gtest.h>

#include "config/launch.hpp"
#include "tests/support/flags.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using Place = std::tuple<int64_t, int64_t, int64_t, std::string>;

Place place_in(const Flags& variables, const Flags& flags = {}) {
  const Launch launch = find_launch(settings_of(flags), Environment(variables));
  return {launch.machine, launch.machines, launch.machines_on_host, launch.main_address};
}

TEST(Launch, ReadsEachLaunchersVariables) {
  const Flags srun{{"SLURM_PROCID", "5"}, {"SLURM_STEP_NUM_TASKS", "8"}, {"SLURM_STEP_NUM_NODES", "2"}};
  const Flags torchrun{
      {"RANK", "3"}, {"WORLD_SIZE", "16"}, {"LOCAL_WORLD_SIZE", "8"}, {"MASTER_ADDR", "first"}};
  EXPECT_EQ(place_in(srun), Place(5, 8, 4, ""));
  EXPECT_EQ(place_in(srun | torchrun), Place(3, 16, 8, "first"));
  const Flags interactive = srun | Flags{{"SLURM_PTY_PORT", "40000"}};
  EXPECT_EQ(place_in(interactive), place_in({}));
  EXPECT_EQ(place_in(interactive | torchrun), Place(3, 16, 8, "first"));
  EXPECT_EQ(place_in(torchrun, {{"main_process_ip", "other"}}), Place(3, 16, 8, "other"));
  EXPECT_EQ(place_in({{"OMPI_COMM_WORLD_RANK", "1"},
                      {"OMPI_COMM_WORLD_SIZE", "2"},
                      {"OMPI_COMM_WORLD_LOCAL_SIZE", "1"}}),
            Place(1, 2, 1, ""));
  EXPECT_EQ(place_in({{"PMI_RANK", "1"}, {"PMI_SIZE", "4"}, {"MPI_LOCALNRANKS", "2"}}), Place(1, 4, 2, ""));
}

TEST(Launch, OneHostKeepsToLoopback) {
  EXPECT_EQ(
      place_in({{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"LOCAL_WORLD_SIZE", "2"}, {"MASTER_ADDR", "first"}}),
      Place(1, 2, 2, "127.0.0.1"));
}

TEST(Launch, ABatchScriptWithoutSrunIsOneProcess) {
  EXPECT_EQ(place_in({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}), Place(0, 1, 1, "127.0.0.1"));
}

TEST(Launch, SettingsDoWithoutALauncher) {
  EXPECT_EQ(place_in({}, {{"num_machines", "3"}, {"machine_rank", "2"}, {"main_process_ip", "first"}}),
            Place(2, 3, 1, "first"));
  EXPECT_TRUE(refuses([] { place_in({}, {{"num_machines", "3"}}); }, {"machine_rank", "0 to 2"}));
  EXPECT_TRUE(refuses([] { place_in({}, {{"machine_rank", "1"}}); }, {"machine_rank 1", "num_machines 1"}));
  EXPECT_TRUE(refuses([] { place_in({{"RANK", "2"}, {"WORLD_SIZE", "2"}}); }, {"RANK", "0 to 1"}));
}

}  // namespace
}  // namespace troupe::test
