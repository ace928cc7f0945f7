#include "io/data/files/byte_source.hpp"

#include <zlib.h>

#include <algorithm>

#include "core/error.hpp"

namespace troupe {
namespace {

constexpr int64_t block_bytes = 1 << 16;

}  // namespace

struct ByteSource::Inflater {
  Inflater() {
    constexpr int gzip_only = 16;
    if (inflateInit2(&stream, MAX_WBITS + gzip_only) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream); }

  z_stream stream{};
  std::string input;
  bool is_between_members = false;
};

ByteSource::ByteSource(const std::filesystem::path& path) : file_(path, File::Mode::read) {
  std::string start(std::min<int64_t>(size_, 2), '\0');
  file_.read(0, start.data(), std::ssize(start));
  if (start == "\x1F\x8B") inflater_ = std::make_unique<Inflater>();
}

ByteSource::~ByteSource() = default;

int64_t ByteSource::bytes_done() const { return offset_ - (inflater_ ? inflater_->stream.avail_in : 0); }

std::string ByteSource::read_stored() {
  std::string block(std::min(block_bytes, size_ - offset_), '\0');
  file_.read(offset_, block.data(), std::ssize(block));
  offset_ += std::ssize(block);
  return block;
}

std::string ByteSource::next_block() {
  std::string block = inflater_ ? std::string(block_bytes, '\0') : read_stored();
  if (inflater_) inflate_into(block);
  has_ended_ = inflater_ ? std::ssize(block) < block_bytes || !fault_.empty() : offset_ == size_;
  return block;
}

// zlib's gzread would pass over whatever follows the last member.
void ByteSource::inflate_into(std::string& block) {
  auto& [stream, input, is_between_members] = *inflater_;
  stream.next_out = reinterpret_cast<Bytef*>(block.data());
  stream.avail_out = block.size();
  while (stream.avail_out > 0 && fault_.empty()) {
    if (stream.avail_in == 0) {
      input = read_stored();
      stream.next_in = reinterpret_cast<Bytef*>(input.data());
      stream.avail_in = input.size();
    }
    if (is_between_members && stream.avail_in == 0) break;
    // Tape and block devices pad a file with zeros.
    if (is_between_members && *stream.next_in == 0) {
      ++stream.next_in;
      --stream.avail_in;
      continue;
    }
    const int status = inflate(&stream, Z_NO_FLUSH);
    is_between_members = status == Z_STREAM_END;
    if (is_between_members) {
      inflateReset(&stream);
    } else if (status == Z_BUF_ERROR) {
      fault_ = "the gzip file is cut short here; download or copy it again";
    } else if (status != Z_OK) {
      fault_ = fmt::format("the gzip file is damaged ({}); download or copy it again",
                           stream.msg != nullptr ? stream.msg : zError(status));
    }
  }
  block.erase(block.size() - stream.avail_out);
}

}  // namespace troupe
