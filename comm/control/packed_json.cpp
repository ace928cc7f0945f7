#include "comm/control/packed_json.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <msgpack.hpp>
#include <nlohmann/json.hpp>

namespace troupe {
namespace {

void pack(const Json& value, msgpack::packer<msgpack::sbuffer>& packer) {
  if (value.is_object()) {
    packer.pack_map(value.size());
    for (const auto& [key, entry] : value.get_ref<const Json::object_t&>())
      pack(entry, packer.pack(as_utf8(key)));
  } else if (value.is_array()) {
    packer.pack_array(value.size());
    for (const Json& item : value) pack(item, packer);
  } else if (value.is_string()) {
    packer.pack(as_utf8(value.get<std::string>()));
  } else if (value.is_binary()) {
    const Json::binary_t& bytes = value.get_binary();
    packer.pack_bin(bytes.size());
    if (!bytes.empty()) packer.pack_bin_body(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  } else if (value.is_boolean()) {
    packer.pack(value.get<bool>());
  } else if (value.is_number_unsigned()) {
    packer.pack(value.get<uint64_t>());
  } else if (value.is_number_integer()) {
    packer.pack(value.get<int64_t>());
  } else if (value.is_number_float()) {
    packer.pack(value.get<double>());
  } else {
    packer.pack_nil();
  }
}

// Allocates only for values that have arrived, whatever sizes the frame claims.
class JsonBuilder : public msgpack::null_visitor {
 public:
  JsonBuilder(Json& root, const FrameLimits& limits) : root_(root), limits_(limits) {}

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): that is how msgpack finds them.
  bool visit_nil() { return add(nullptr); }
  bool visit_boolean(bool value) { return add(value); }
  bool visit_positive_integer(uint64_t value) { return add(value); }
  bool visit_negative_integer(int64_t value) { return add(value); }
  bool visit_float32(float value) { return add(value); }
  bool visit_float64(double value) { return add(value); }

  bool visit_str(const char* data, uint32_t size) {
    std::string text(data, size);
    if (as_utf8(text) != text) throw InputError("the frame has text that is not UTF-8");
    if (!in_key_) return add(std::move(text));
    if (open_.back()->contains(text)) throw InputError("a map has the key '{:.100}' twice", text);
    key_ = std::move(text);
    return true;
  }

  bool visit_bin(const char* data, uint32_t size) {
    if (!limits_.takes_binaries) throw InputError("the frame has a binary value; send text as msgpack's str");
    const auto* bytes = reinterpret_cast<const uint8_t*>(data);
    return add(Json::binary(std::vector<uint8_t>(bytes, bytes + size)));
  }
  static bool visit_ext(const char* /*data*/, uint32_t /*size*/) {
    throw InputError("the frame has an extension value; send only what JSON could hold");
  }

  bool start_array(uint32_t size) { return open(Json::array(), size, limits_.list_entries); }
  bool start_map(uint32_t size) { return open(Json::object(), size, limits_.entries); }
  bool end_array() { return close(); }
  bool end_map() { return close(); }
  bool start_map_key() { return in_key_ = true; }
  bool end_map_key() {
    in_key_ = false;
    return true;
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  Json& place() {
    if (in_key_) throw InputError("a map has a key that is not text");
    if (++values_ > limits_.values)
      throw FrameTooLarge("the frame has more than {} values; send lists of numbers as binaries",
                          limits_.values);
    if (open_.empty()) return root_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  bool add(Json value) {
    place() = std::move(value);
    return true;
  }

  bool open(Json container, size_t size, size_t most) {
    if (open_.size() == limits_.depth)
      throw FrameTooLarge("the frame nests more than {} levels", limits_.depth);
    if (size > most) throw FrameTooLarge("a map or list has {} entries, and {} is the most", size, most);
    open_.push_back(&(place() = std::move(container)));
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  Json& root_;
  const FrameLimits limits_;
  std::vector<Json*> open_;  // Only the innermost grows, so none moves.
  std::string key_;
  bool in_key_ = false;
  size_t values_ = 0;
};

class OutlineBuilder : public msgpack::null_visitor {
 public:
  explicit OutlineBuilder(Json& outline) : outline_(outline) {}

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): that is how msgpack finds them.
  bool visit_boolean(bool value) { return depth_ != 1 || add(value); }
  bool visit_positive_integer(uint64_t value) { return depth_ != 1 || add(value); }
  bool visit_negative_integer(int64_t value) { return depth_ != 1 || add(value); }
  bool visit_float32(float value) { return depth_ != 1 || add(value); }
  bool visit_float64(double value) { return depth_ != 1 || add(value); }
  bool visit_bin(const char* /*data*/, uint32_t /*size*/) { return depth_ != 1 || add(Json::binary({})); }

  bool visit_str(const char* data, uint32_t size) {
    if (depth_ != 1) return true;
    std::string text(data, std::min(size, most_text_bytes));
    if (!in_key_) return add(std::move(text));
    key_ = std::move(text);
    return true;
  }

  bool start_array(uint32_t /*size*/) { return depth_ > 0 && open(Json::value_t::array); }
  bool start_map(uint32_t /*size*/) { return open(Json::value_t::object); }
  bool end_array() { return --depth_ > 0; }
  bool end_map() { return --depth_ > 0; }
  bool start_map_key() {
    if (depth_ != 1) return true;
    in_key_ = true;
    key_.clear();
    return ++entries_ <= most_entries;
  }
  bool end_map_key() {
    if (depth_ == 1) in_key_ = false;
    return true;
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  static constexpr uint32_t most_text_bytes = 8 << 10;
  static constexpr int most_entries = 64;
  static constexpr int most_depth = 64;

  bool add(Json value) {
    if (!in_key_) outline_.emplace(key_, std::move(value));
    return true;
  }

  bool open(Json::value_t kind) {
    if (depth_ == 1) add(kind);
    return ++depth_ <= most_depth;
  }

  Json& outline_;
  std::string key_;
  bool in_key_ = false;
  int depth_ = 0;
  int entries_ = 0;
};

static_assert(std::endian::native == std::endian::little);

template <class Number>
Json binary_from(const std::vector<Number>& numbers) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(numbers.data());
  return Json::binary(std::vector<uint8_t>(bytes, bytes + numbers.size() * sizeof(Number)));
}

template <class Packed, class Number>
std::optional<std::vector<Number>> numbers_from(const Json& value, bool (*fits)(const Json&)) {
  std::vector<Number> numbers;
  if (value.is_binary() && value.get_binary().size() % sizeof(Packed) == 0) {
    const uint8_t* next = value.get_binary().data();
    numbers.resize(value.get_binary().size() / sizeof(Packed));
    for (Number& number : numbers) {
      Packed packed;
      std::memcpy(&packed, next, sizeof packed);
      next += sizeof packed;
      number = packed;
    }
    return numbers;
  }
  if (!value.is_array()) return std::nullopt;
  numbers.reserve(value.size());
  for (const Json& item : value.get_ref<const Json::array_t&>()) {
    if (!fits(item)) return std::nullopt;
    numbers.push_back(item.get<Number>());
  }
  return numbers;
}

}  // namespace

std::string as_utf8(std::string text) {
  if (std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; })) return text;
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
}

std::string pack_json(const Json& value) {
  msgpack::sbuffer buffer;
  msgpack::packer packer(buffer);
  pack(value, packer);
  return {buffer.data(), buffer.size()};
}

Json unpack_json(std::string_view frame, const FrameLimits& limits) {
  if (frame.size() > limits.bytes)
    throw FrameTooLarge("the frame has {} bytes, and {} is the most", frame.size(), limits.bytes);
  Json value;
  JsonBuilder builder(value, limits);
  size_t used = 0;
  if (!msgpack::parse(frame.data(), frame.size(), used, builder) || used != frame.size())
    throw InputError("the frame's {} bytes are not one msgpack value", frame.size());
  return value;
}

Json unpack_outline(std::string_view frame) {
  Json outline = Json::object();
  OutlineBuilder builder(outline);
  msgpack::parse(frame.data(), frame.size(), builder);
  return outline;
}

Json binary_of(const std::vector<int32_t>& numbers) { return binary_from(numbers); }

Json binary_of(const std::vector<float>& numbers) { return binary_from(numbers); }

std::optional<std::vector<int64_t>> integers_in(const Json& value) {
  return numbers_from<int32_t, int64_t>(value, [](const Json& item) { return holds_integer(item); });
}

std::optional<std::vector<float>> floats_in(const Json& value) {
  return numbers_from<float, float>(value, [](const Json& item) { return item.is_number(); });
}

}  // namespace troupe
