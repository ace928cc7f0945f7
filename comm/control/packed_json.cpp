#include "comm/control/packed_json.hpp"

#include <algorithm>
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

  static bool visit_bin(const char* /*data*/, uint32_t /*size*/) {
    throw InputError("the frame has a binary value; send text as msgpack's str");
  }
  static bool visit_ext(const char* /*data*/, uint32_t /*size*/) {
    throw InputError("the frame has an extension value; send only what JSON could hold");
  }

  bool start_array(uint32_t size) { return open(Json::array(), size); }
  bool start_map(uint32_t size) { return open(Json::object(), size); }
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
    if (open_.empty()) return root_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : (*open_.back())[key_];
  }

  bool add(Json value) {
    place() = std::move(value);
    return true;
  }

  bool open(Json container, size_t size) {
    if (open_.size() == limits_.depth)
      throw FrameTooLarge("the frame nests more than {} levels", limits_.depth);
    if (size > limits_.entries)
      throw FrameTooLarge("a map or list has {} entries, and {} is the most", size, limits_.entries);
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
};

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

}  // namespace troupe
