#include "job/output/output_folder.hpp"

#include <gtest/gtest.h>

#include <latch>
#include <thread>

#include "core/error.hpp"
#include "io/checksum.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

TEST(OutputFolder, AModelThatAppearsMeanwhileIsKeptAndSoIsTheTrainedOne) {
  const Scratch scratch;
  try {
    OutputFolder folder(scratch / "out", false);
    write_file(folder.staging() / "model.safetensors", "trained");
    scratch.write("out/model.safetensors", "theirs");
    folder.publish();
    FAIL();
  } catch (const RunError& error) {
    EXPECT_TRUE(mentions(error.what(), {"already holds", "kept in", "trained-model"}));
  }
  EXPECT_EQ(read_file(scratch / "out/model.safetensors"), "theirs");

  OutputFolder next(scratch / "out", true);
  write_file(next.staging() / "model.safetensors", "next");
  next.publish();
  EXPECT_EQ(read_file(scratch / "out/model.safetensors"), "next");
  EXPECT_EQ(read_file(scratch / "out/trained-model/model.safetensors"), "trained");
}

TEST(OutputFolder, ScratchFoldersAreNotPublished) {
  const Scratch scratch;
  OutputFolder folder(scratch / "out", false);
  const TemporaryFolder edited(folder.staging());
  write_file(edited.path() / "tokenizer.json", "");
  std::filesystem::create_directory(folder.staging() / "additional_chat_templates");
  folder.publish();
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1 + 1);  // With the claim.
  EXPECT_TRUE(exists(folder.path() / "additional_chat_templates"));
}

TEST(OutputFolder, AnAdapterIsAModelToKeepOrToReplace) {
  const Scratch scratch;
  const auto publish = [&](const std::string& prefix, bool overwrite) {
    OutputFolder folder(scratch / "out", overwrite);
    for (const char* name : {"config.json", "model.safetensors"})
      write_file(folder.staging() / (prefix + name), "");
    folder.publish();
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 2 + 1);
    EXPECT_TRUE(exists(folder.path() / (prefix + "config.json")));
  };
  publish("adapter_", false);
  EXPECT_TRUE(refuses([&] { publish("", false); }, {"already holds", "adapter_config.json"}));
  publish("", true);
  publish("adapter_", true);
}

TEST(OutputFolder, AUsersOwnFolderOfThatNameIsNoHalfMovedModel) {
  const Scratch scratch;
  scratch.write("out/trained-model/config.json", "theirs");
  EXPECT_FALSE(OutputFolder(scratch / "out", true).finished_earlier_move());
  scratch.write("out/model.safetensors", "moved");
  EXPECT_TRUE(OutputFolder(scratch / "out", true).finished_earlier_move());
  EXPECT_EQ(read_file(scratch / "out/config.json"), "theirs");
}

TEST(OutputFolder, GoesWhileAnotherMachineRemovesItsOwnTokens) {
  constexpr int files = 100;
  const Scratch scratch;
  const std::filesystem::path tokens = OutputFolder::tokens_in(scratch / "out") / "machine-1";
  for (int round = 0; round < 20; ++round) {
    std::optional<OutputFolder> folder(std::in_place, scratch / "out", false);
    std::filesystem::create_directories(tokens);
    for (int file = 0; file < files; ++file) write_file(tokens / std::to_string(file), "");
    std::latch both(2);
    const std::jthread other_machine([&] {
      both.arrive_and_wait();
      std::error_code gone;
      for (int file = 0; file < files; ++file) std::filesystem::remove(tokens / std::to_string(file), gone);
    });
    both.arrive_and_wait();
    folder.reset();
    ASSERT_FALSE(exists(scratch / "out"));
  }
}

// The service's database holds such marks.
TEST(MarkOfModel, IsTheChecksumOfTheLogHoweverLong) {
  const Scratch folder;
  for (const size_t bytes : {size_t{0}, size_t{100}, (size_t{2} << 20) + 3}) {
    const std::string log(bytes, 'x');
    folder.write("trainer_state.json", log);
    EXPECT_EQ(OutputFolder::mark_of_model(folder.path()), checksum_text(checksum_of_text(log)));
  }
}

}  // namespace
}  // namespace troupe::test
