#include "comm/control/machine_protocol.hpp"

#include "comm/control/wire.hpp"

MSGPACK_ADD_ENUM(troupe::machines::End::Cause)

namespace msgpack {
MSGPACK_API_VERSION_NAMESPACE(MSGPACK_DEFAULT_API_NS) {
  namespace adaptor {

  TROUPE_WIRE(machines::Join, m.facts, m.gpus, m.main_address);
  TROUPE_WIRE(machines::Prepared, m.facts, m.spare_memory);
  TROUPE_WIRE(machines::FromRank, m.attempt, m.rank, m.frame);
  TROUPE_WIRE(machines::RankGone, m.attempt, m.rank, m.cleanly, m.how);
  TROUPE_WIRE(machines::End, m.cause, m.error);
  TROUPE_WIRE(machines::StopRequested, );
  TROUPE_WIRE(machines::Prepare, );
  TROUPE_WIRE(machines::StartRanks, m.attempt, m.transport, m.gpus, m.gpus_shared, m.main_address, m.workload,
              m.resumption, m.speed_settings, m.kernel_faults);
  TROUPE_WIRE(machines::ToRank, m.rank, m.frame);

  }  // namespace adaptor
}
}  // namespace msgpack

namespace troupe::machines {

std::string encode(const Report& report) { return encode_frame(report); }
std::string encode(const Order& order) { return encode_frame(order); }

Report decode_report(std::string_view frame) { return decode_frame<Report>(frame); }
Order decode_order(std::string_view frame) { return decode_frame<Order>(frame); }

}  // namespace troupe::machines
