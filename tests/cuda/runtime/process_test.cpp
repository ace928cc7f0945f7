// The stand-in across processes, steered by its variables.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <fstream>

#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// What each rank prints, with its exit status if that is not 0.
std::vector<std::string> run_processes(int ranks, const std::string& variables) {
  const Scratch folder;
  std::vector<FILE*> pipes(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const std::string command = fmt::format("env -i {} '{}' '{}' {} {} 2>&1", variables, RANK_PROCESS,
                                            folder.path().string(), rank, ranks);
    pipes[rank] = ::popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor): the test wrote it.
  }
  std::vector<std::string> outputs;
  for (FILE* pipe : pipes) {
    std::string& output = outputs.emplace_back(4096, '\0');
    output.resize(std::fread(output.data(), 1, output.size(), pipe));
    if (const int status = ::pclose(pipe); status != 0) output += fmt::format(" [{}]", WEXITSTATUS(status));
  }
  return outputs;
}

TEST(StandinProcesses, FourRanksAddUpAndEachWritesItsCounts) {
  const Scratch counts;
  EXPECT_THAT(run_processes(4, fmt::format("TROUPE_STANDIN_SEED=3 TROUPE_STANDIN_COUNTS='{}/counts'",
                                           counts.path().string())),
              Each("10"));
  std::vector<std::string> texts;
  for (const auto& entry : std::filesystem::directory_iterator(counts.path())) {
    std::ifstream file(entry.path());
    texts.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  EXPECT_THAT(texts, AllOf(testing::SizeIs(4), Each(HasSubstr("\ncollectives 1\n")),
                           Each(HasSubstr("\nallocations 2\nfrees 2\npageable_copies 0\n"))));
}

TEST(StandinProcesses, AVariableBreaksALink) {
  EXPECT_THAT(run_processes(3, "TROUPE_STANDIN_BROKEN_LINK=0-2:zeros:p2p"), ElementsAre("3", "6", "5"));
  EXPECT_THAT(run_processes(3, "TROUPE_STANDIN_BROKEN_LINK=0-2:hang:p2p NCCL_P2P_DISABLE=1"), Each("6"));
}

TEST(StandinProcesses, MalformedVariablesAreRefused) {
  EXPECT_THAT(run_processes(1, "TROUPE_STANDIN_BROKEN_LINK=0-1"),
              Each(AllOf(HasSubstr("must be like"), HasSubstr("[70]"))));
  EXPECT_THAT(run_processes(1, "TROUPE_STANDIN_GPUS=many"), Each(HasSubstr("must be a number")));
  EXPECT_THAT(run_processes(1, "TROUPE_STANDIN_GPUS=0"), Each(HasSubstr("the driver is missing")));
}

}  // namespace
}  // namespace troupe::test
