#include "actors/service/output_folder.hpp"

#include <gtest/gtest.h>

#include "core/error.hpp"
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

}  // namespace
}  // namespace troupe::test
