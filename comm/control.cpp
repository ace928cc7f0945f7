#include "comm/control.hpp"

#include <msgpack.hpp>
#include <tuple>

#include "comm/cuda_entry.hpp"
#include "core/error.hpp"

MSGPACK_ADD_ENUM(troupe::control::Failed::Cause)
MSGPACK_ADD_ENUM(troupe::control::Transport)

// A struct travels as the array of its fields.
#define TROUPE_WIRE(Type, ...)                                                                             \
  template <>                                                                                              \
  struct pack<troupe::Type> {                                                                              \
    template <class Output>                                                                                \
    packer<Output>& operator()(packer<Output>& out, [[maybe_unused]] const troupe::Type& m) const {        \
      return out.pack(std::tie(__VA_ARGS__));                                                              \
    }                                                                                                      \
  };                                                                                                       \
  template <>                                                                                              \
  struct convert<troupe::Type> {                                                                           \
    const msgpack::object& operator()(const msgpack::object& in, [[maybe_unused]] troupe::Type& m) const { \
      return read_fields(in, std::tie(__VA_ARGS__));                                                       \
    }                                                                                                      \
  }

namespace msgpack {
MSGPACK_API_VERSION_NAMESPACE(MSGPACK_DEFAULT_API_NS) {
  namespace adaptor {

  template <class... Fields>
  const msgpack::object& read_fields(const msgpack::object& in, std::tuple<Fields&...> fields) {
    if (in.type != type::ARRAY || in.via.array.size != sizeof...(Fields)) throw type_error();
    [[maybe_unused]] const msgpack::object* next = in.via.array.ptr;
    std::apply([&](Fields&... field) { ((next++)->convert(field), ...); }, fields);
    return in;
  }

  TROUPE_WIRE(GivenValue, m.text, m.origin);
  TROUPE_WIRE(Span, m.track, m.name, m.begin, m.end);
  TROUPE_WIRE(Gpu, m.name, m.capability, m.memory, m.peers);
  TROUPE_WIRE(CudaSurvey, m.problem, m.driver, m.runtime, m.cublas, m.cudnn, m.nccl, m.gpus);
  TROUPE_WIRE(control::Hello, );
  TROUPE_WIRE(control::PutKey, m.key, m.value);
  TROUPE_WIRE(control::GetKey, m.key);
  TROUPE_WIRE(control::Ready, m.weights, m.gradients, m.optimizer, m.slots, m.activations);
  TROUPE_WIRE(control::StepDone, m.step, m.loss, m.grad_norm, m.learning_rate, m.tokens, m.seconds,
              m.loss_scale, m.skipped);
  TROUPE_WIRE(control::Note, m.text);
  TROUPE_WIRE(control::EvaluationDone, m.step, m.loss, m.seconds);
  TROUPE_WIRE(control::Traced, m.spans);
  TROUPE_WIRE(control::Finished, );
  TROUPE_WIRE(control::Failed, m.message, m.cause);
  TROUPE_WIRE(BatchShape, m.tokens, m.documents, m.targets, m.longest);
  TROUPE_WIRE(control::Assignment, m.settings, m.model_folder, m.export_folder, m.threads, m.train_rows,
              m.eval_rows, m.train_capacity, m.eval_capacity, m.stores, m.gpu, m.transport);
  TROUPE_WIRE(control::KeyValue, m.value);
  TROUPE_WIRE(control::Dismiss, );

  }  // namespace adaptor
}
}  // namespace msgpack

namespace troupe::control {
namespace {

// A frame is [the message's place in its variant, its fields].
template <class Variant>
std::string encode_frame(const Variant& message) {
  msgpack::sbuffer buffer;
  msgpack::packer<msgpack::sbuffer> out(buffer);
  out.pack_array(2).pack(message.index());
  std::visit([&](const auto& fields) { out.pack(fields); }, message);
  return {buffer.data(), buffer.size()};
}

template <class Variant, size_t index = 0>
Variant alternative(size_t wanted, const msgpack::object& fields) {
  if constexpr (index < std::variant_size_v<Variant>) {
    return wanted == index ? fields.as<std::variant_alternative_t<index, Variant>>()
                           : alternative<Variant, index + 1>(wanted, fields);
  }
  throw msgpack::type_error();
}

template <class Variant>
Variant decode_frame(std::string_view frame) {
  constexpr size_t deepest = 8;
  // Nothing in a frame can have more elements than the frame has bytes.
  const msgpack::unpack_limit limit(frame.size(), frame.size(), frame.size(), frame.size(), 0, deepest);
  try {
    size_t used = 0;
    const msgpack::object_handle handle =
        msgpack::unpack(frame.data(), frame.size(), used, nullptr, nullptr, limit);
    if (used != frame.size()) throw msgpack::type_error();
    const auto tagged = handle->as<std::pair<size_t, msgpack::object>>();
    return alternative<Variant>(tagged.first, tagged.second);
  } catch (const std::exception& error) {
    throw RunError("a control message of {} bytes is malformed ({}); are all ranks the same program?",
                   frame.size(), error.what());
  }
}

}  // namespace

std::string encode(const Report& report) { return encode_frame(report); }
std::string encode(const Order& order) { return encode_frame(order); }
std::string encode(const CudaSurvey& survey) { return encode_frame(std::variant<CudaSurvey>(survey)); }
CudaSurvey decode_survey(std::string_view frame) {
  return std::get<0>(decode_frame<std::variant<CudaSurvey>>(frame));
}
Report decode_report(std::string_view frame) { return decode_frame<Report>(frame); }
Order decode_order(std::string_view frame) { return decode_frame<Order>(frame); }

}  // namespace troupe::control
