#include "comm/control/machine_protocol.hpp"

#include "comm/control/wire.hpp"

MSGPACK_ADD_ENUM(troupe::machines::End::Cause)

namespace msgpack {
MSGPACK_API_VERSION_NAMESPACE(MSGPACK_DEFAULT_API_NS) {
  namespace adaptor {

  TROUPE_WIRE(machines::Join, m.facts, m.main_address);
  TROUPE_WIRE(machines::Prepared, m.facts);
  TROUPE_WIRE(machines::Hardware, m.host, m.room, m.machines_on_host, m.gpus, m.host_memory, m.device_memory,
              m.reserved_memory);
  TROUPE_WIRE(machines::Offer, m.attempt, m.hardware, m.spare_memory, m.snapshot_endpoint);
  TROUPE_WIRE(machines::SnapshotMoved, m.attempt, m.number, m.first_writer, m.error);
  TROUPE_WIRE(machines::FromRank, m.attempt, m.rank, m.frame);
  TROUPE_WIRE(machines::RankGone, m.attempt, m.rank, m.cleanly, m.how);
  TROUPE_WIRE(machines::End, m.cause, m.error);
  TROUPE_WIRE(machines::StopRequested, );
  TROUPE_WIRE(machines::Prepare, );
  TROUPE_WIRE(machines::Regroup, m.attempt, m.surveys);
  TROUPE_WIRE(machines::SnapshotPlace, m.attempt, m.buffer);
  TROUPE_WIRE(machines::StartRanks, m.attempt, m.transport, m.gpus, m.gpus_shared, m.main_address, m.machines,
              m.settings, m.workload, m.resumption, m.kernel_faults, m.takes_snapshots, m.snapshot);
  TROUPE_WIRE(machines::TakeSnapshot, m.save);
  TROUPE_WIRE(machines::CopySnapshot, m.place, m.number, m.endpoint, m.writers);
  TROUPE_WIRE(machines::DropOlderSnapshots, );
  TROUPE_WIRE(machines::WriteSnapshot, m.attempt, m.place, m.folder, m.writers);
  TROUPE_WIRE(machines::ReadSnapshot, m.place, m.writer, m.offset, m.bytes);
  TROUPE_WIRE(machines::SnapshotBytes, m.size, m.bytes, m.error);
  TROUPE_WIRE(machines::ToRank, m.rank, m.frame);

  }  // namespace adaptor
}
}  // namespace msgpack

namespace troupe::machines {

std::string encode(const Report& report) { return encode_frame(report); }
std::string encode(const Order& order) { return encode_frame(order); }
std::string encode(const ReadSnapshot& question) {
  return encode_frame(std::variant<ReadSnapshot>(question));
}
std::string encode(const SnapshotBytes& answer) { return encode_frame(std::variant<SnapshotBytes>(answer)); }

ReadSnapshot decode_read_snapshot(std::string_view frame) {
  return std::get<0>(decode_frame<std::variant<ReadSnapshot>>(frame));
}
SnapshotBytes decode_snapshot_bytes(std::string_view frame) {
  return std::get<0>(decode_frame<std::variant<SnapshotBytes>>(frame));
}
Report decode_report(std::string_view frame) { return decode_frame<Report>(frame); }
Order decode_order(std::string_view frame) { return decode_frame<Order>(frame); }

}  // namespace troupe::machines
