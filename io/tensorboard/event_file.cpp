#include "io/tensorboard/event_file.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <bit>
#include <chrono>

namespace troupe {
namespace {

static_assert(std::endian::native == std::endian::little);

// The numbers of fields, from TensorBoard's event.proto and summary.proto.
enum EventField {
  wall_time_field = 1,
  step_field = 2,
  version_field = 3,
  summary_field = 5,
  session_field = 7
};
enum ValueField { tag_field = 1, simple_value_field = 2 };
constexpr int summary_value_field = 1;
constexpr int session_status_field = 1;
constexpr int session_start = 1;

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

// A field opens with its number and its wire type.
std::string integer_field(int field, int64_t value) { return varint(field << 3) + varint(value); }
std::string double_field(int field, double value) { return varint(field << 3 | 1) + bytes_of(value); }
std::string float_field(int field, float value) { return varint(field << 3 | 5) + bytes_of(value); }
std::string bytes_field(int field, const std::string& value) {
  return varint(field << 3 | 2) + varint(value.size()) + value;
}

// The bytes, and their CRC-32C as TFRecords mask it.
std::string with_checksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78U);
  }
  return bytes + bytes_of(std::rotr(~crc, 15) + 0xA282EAD8U);
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

// Readers take a folder's files in the order of their names.
EventFile::EventFile(const std::filesystem::path& folder, const std::string& host)
    : file_(folder / fmt::format("events.out.tfevents.{:.6f}.{}.{}", seconds_now(), host, ::getpid()),
            File::Mode::replace) {
  add_event(0, bytes_field(version_field, "brain.Event:2"));
  flush();
}

void EventFile::start_over_at(int64_t step) {
  add_event(step, bytes_field(session_field, integer_field(session_status_field, session_start)));
}

void EventFile::add(int64_t step, const Scalars& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary +=
        bytes_field(summary_value_field,
                    bytes_field(tag_field, tag) + float_field(simple_value_field, static_cast<float>(value)));
  }
  add_event(step, bytes_field(summary_field, summary));
}

void EventFile::add_event(int64_t step, const std::string& content) {
  const std::string event =
      double_field(wall_time_field, seconds_now()) + integer_field(step_field, step) + content;
  unwritten_ += with_checksum(bytes_of<uint64_t>(event.size())) + with_checksum(event);
}

void EventFile::flush() {
  file_.write(size_, unwritten_.data(), std::ssize(unwritten_));
  size_ += std::ssize(unwritten_);
  unwritten_.clear();
}

}  // namespace troupe
