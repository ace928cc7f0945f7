// Writes a variant of structs as one msgpack frame, and reads it back. Only sources include this, as it is
// slow to compile.
#pragma once

#include <msgpack.hpp>
#include <tuple>
#include <variant>

#include "comm/control/rank_protocol.hpp"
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
    return in;  // NOLINT(bugprone-return-const-ref-from-parameter): as msgpack's adaptors must.
  }

  // Types that the rank protocol and the machine protocol share.
  TROUPE_WIRE(GivenValue, m.text, m.origin);
  TROUPE_WIRE(Trial, m.engine, m.subject);
  TROUPE_WIRE(control::KernelFaults, m.fatal_trials, m.one_hung);
  TROUPE_WIRE(BatchShape, m.tokens, m.documents, m.targets, m.longest, m.unshared);
  TROUPE_WIRE(SamplerSize, m.sequences, m.longest, m.prefill, m.pages, m.slots, m.holds_weights);
  TROUPE_WIRE(Cursor, m.step, m.epoch, m.rows);
  TROUPE_WIRE(TenantRoom, m.max_rank, m.pool_ranks, m.host_bytes);
  TROUPE_WIRE(Workload, m.train_rows, m.eval_rows, m.train_capacity, m.eval_capacity, m.origin, m.trains,
              m.sampler, m.round_documents, m.tenants);
  TROUPE_WIRE(UpdateHistory, m.updates, m.loss_scale, m.spent_credit, m.clean_steps);
  TROUPE_WIRE(Completion, m.ids, m.log_probabilities, m.is_cut);
  TROUPE_WIRE(control::References, m.training, m.held_out);
  TROUPE_WIRE(control::GenerationId, m.step, m.held_out);
  TROUPE_WIRE(control::Generation, m.id, m.sampled_after, m.rows, m.completions);
  TROUPE_WIRE(Gpu, m.name, m.capability, m.memory, m.peers, m.id, m.free_memory);
  TROUPE_WIRE(SaveId, m.step, m.only_model, m.snapshot);
  TROUPE_WIRE(SavedPiece, m.state, m.tensor, m.box.rows.begin, m.box.rows.end, m.box.cols.begin,
              m.box.cols.end, m.checksum, m.writer);
  TROUPE_WIRE(control::Resumption, m.checkpoint, m.snapshot, m.step, m.evaluated, m.updates, m.is_last_step,
              m.references, m.generations);

  }  // namespace adaptor
}
}  // namespace msgpack

namespace troupe {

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
  constexpr size_t deepest = 10;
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

}  // namespace troupe
