// Text comes out the same however it was saved, or is refused with its line.
#include "core/text_encoding.hpp"

#include <rapidcheck.h>

#include "tests/support/encodings.hpp"
#include "tests/support/files.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

using namespace std::string_view_literals;

TEST(TextEncoding, NeitherTheSavingNorTheBlocksMatter) {
  EXPECT_TRUE(rc::check([] {
    std::string text = "a:";
    for (const std::string& piece : *rc::gen::container<std::vector<std::string>>(
             rc::gen::element<std::string>("x", " ", "\n", "é", "一", "😀", "x\xEF\xBB\xBF")))
      text += piece;
    const std::string bytes =
        saved_as(text, {*rc::gen::element(1, 2, 4), *rc::gen::arbitrary<bool>(), *rc::gen::arbitrary<bool>(),
                        *rc::gen::element<std::string>("\n", "\r\n", "\r")});
    TextDecoder decoder(bytes);
    std::string decoded;
    const size_t block = *rc::gen::element<size_t>(1, 2, 3, 7, 1000);
    for (size_t offset = 0; offset < bytes.size(); offset += block)
      decoder.decode(std::string_view(bytes).substr(offset, block), offset + block >= bytes.size(), decoded);
    RC_ASSERT(decoder.fault().empty());
    RC_ASSERT(decoded == text);
  }));
}

TEST(TextEncoding, ReadsAFile) {
  const Scratch scratch;
  EXPECT_EQ(read_text_file(scratch.write("job.yaml", "")), "");
  EXPECT_EQ(read_text_file(scratch.write("job.yaml", "\xEF\xBB\xBFx\r\n\xEF\xBB\xBFy")), "x\ny");
  EXPECT_EQ(read_text_file(scratch.write("job.yaml", saved_as("“seed”: 1\n", {2}))), "“seed”: 1\n");
}

TEST(TextEncoding, NamesTheLineAndTheCause) {
  const Scratch scratch;
  const auto reading = [&](std::string_view bytes) {
    return [path = scratch.write("job.yaml", bytes)] { read_text_file(path); };
  };
  EXPECT_TRUE(refuses(reading("a\r\ncaf\xE9 noir"), {"job.yaml:2", "\\xE9", "Windows-1252"}));
  EXPECT_TRUE(refuses(reading("a\ncaf\xC3"), {"job.yaml:2", "cut short"}));
  EXPECT_TRUE(refuses(reading("\xED\xA0\x80"), {"job.yaml:1", "\\xED"}));
  EXPECT_TRUE(refuses(reading("\xF4\x90\x80\x80"), {"job.yaml:1", "\\xF4"}));
  EXPECT_TRUE(refuses(reading("abc\n\0\0\0\0"sv), {"job.yaml:2", "zero byte"}));
  EXPECT_TRUE(refuses(reading(saved_as("seed: 1", {2}).substr(2)),
                      {"job.yaml:1", "UTF-16 without a byte-order mark"}));
  EXPECT_TRUE(refuses(reading("\xFF\xFEx\0\n\0y"sv), {"job.yaml:2", "UTF-16LE", "ends within"}));
  EXPECT_TRUE(refuses(reading("\xFE\xFF\xDC\0\0x"sv), {"job.yaml:1", "not valid UTF-16BE"}));
}

}  // namespace
}  // namespace troupe::test
