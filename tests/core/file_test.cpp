#include "core/file.hpp"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <string>
#include <string_view>

#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

// A pipe with this in it, as a shell's <(command) gives one.
class FilledPipe {
 public:
  explicit FilledPipe(std::string_view text) {
    EXPECT_EQ(::pipe(ends_.data()), 0);
    EXPECT_EQ(::write(ends_[1], text.data(), text.size()), std::ssize(text));
  }
  FilledPipe(const FilledPipe&) = delete;
  FilledPipe& operator=(const FilledPipe&) = delete;
  ~FilledPipe() {
    finish();
    ::close(ends_[0]);
  }

  void finish() {
    if (ends_[1] >= 0) ::close(ends_[1]);
    ends_[1] = -1;
  }

  std::filesystem::path path() const { return "/dev/fd/" + std::to_string(ends_[0]); }

 private:
  std::array<int, 2> ends_{-1, -1};
};

TEST(ReadFile, TakesUpToItsLimit) {
  const Scratch scratch;
  const std::filesystem::path file = scratch.write("four", "1234");
  EXPECT_EQ(read_file(file, 4), "1234");
  EXPECT_TRUE(refuses([&] { read_file(file, 3); }, {"four", "more than 3 bytes"}));
}

TEST(ReadFile, ReadsAPipeToItsEnd) {
  FilledPipe pipe("1234");
  pipe.finish();
  EXPECT_EQ(read_file(pipe.path(), 4), "1234");
}

TEST(ReadFile, LeavesAPipeAtTheLimitThoughItsWriterStays) {
  const FilledPipe pipe("1234");
  EXPECT_TRUE(refuses([&] { read_file(pipe.path(), 3); }, {"more than 3 bytes"}));
}

TEST(ReadFile, RefusesAFolderAndADevice) {
  const Scratch scratch;
  EXPECT_TRUE(refuses([&] { read_file(scratch.path()); }, {"a folder"}));
  EXPECT_TRUE(refuses([] { read_file("/dev/zero", 4); }, {"/dev/zero", "a device"}));
  EXPECT_EQ(read_file("/dev/null"), "");
}

TEST(File, OpensAPipeWithoutWaitingForAWriter) {
  const Scratch scratch;
  ASSERT_EQ(::mkfifo((scratch / "idle").c_str(), 0600), 0);
  EXPECT_EQ(File(scratch / "idle", File::Mode::read).size(), 0);
}

}  // namespace
}  // namespace troupe::test
