#include "actors/service/requests/step_gateway.hpp"

#include <nlohmann/json.hpp>

#include "actors/service/requests/request_fields.hpp"
#include "actors/service/requests/step_replies.hpp"

namespace troupe::service {
namespace {

// The bound on bytes spares a request of this size, and a busy refusal looks this far for its tag.
constexpr int64_t head_bytes = 4 << 10;

}  // namespace

StepGateway::StepGateway(Responder& responder, const steps::CallAddress& desk, const StepGatewayAddress& self)
    : responder_(responder), desk_(desk), self_(self) {
  way_back_->address = &self;
}

StepGateway::~StepGateway() {
  const std::lock_guard lock(way_back_->mutex);
  way_back_->address = nullptr;
}

void StepGateway::admit(Asker& asker, RequestFrame frame) {
  const int64_t bytes = asker.caller.request_bytes;
  if (waiting_ >= most_waiting || (bytes > head_bytes && waiting_bytes_ + bytes > most_waiting_bytes)) {
    const Json outline = unpack_outline(frame.bytes.substr(0, head_bytes));
    RequestFields(outline).read_tag(asker);
    throw Refusal("busy",
                  "{} step requests of {} bytes are waiting, and the limits are {} and {}; try again later",
                  waiting_.load(), waiting_bytes_.load(), most_waiting, most_waiting_bytes);
  }
  ++waiting_;
  waiting_bytes_ += bytes;
  self_.send(message::StepFrame{asker, std::move(frame)});
}

void StepGateway::on(message::StepFrame request) {
  if (!responder_.attempt(request.asker, [&] { call_desk(request.asker, request.frame.bytes); }))
    stop_counting(request.asker.caller);
}

void StepGateway::on(const message::StepAnswer& answer) {
  const auto entry = calls_.extract(answer.call);
  if (!entry) return;
  const OpenCall& call = entry.mapped();
  if (!call.is_held) stop_counting(call.asker.caller);
  responder_.attempt(call.asker, [&] {
    const auto* outcome = std::get_if<steps::reply::Outcome>(&answer.reply);
    if (outcome != nullptr && !outcome->result && call.found_no_room) {
      throw Refusal("busy",
                    "the future is not done, and no more than {} requests may wait for one, {} for a key; "
                    "try again later",
                    most_held, most_held_for_a_key);
    }
    const int64_t unread = *call.asker.caller.unread_bytes;
    if ((outcome != nullptr || call.form.piece) && unread > most_unread_bytes)
      throw Refusal("busy", "this connection has {} bytes of replies to read; read them and ask again",
                    unread);
    responder_.accept(call.asker, step_reply_fields(answer.reply, call.form));
  });
}

void StepGateway::call_desk(Asker& asker, std::string_view frame) {
  StepOperation operation = read_step_request(frame, asker);
  if (!desk_)
    throw Refusal("no_base_model",
                  "this service runs only whole jobs; start it with --base_model MODEL for steps");
  OpenCall call{asker, std::move(operation.form)};
  if (auto* await = std::get_if<steps::request::Await>(&operation.request);
      await && await->wait.count() > 0) {
    call.is_held = has_room_to_hold(asker.caller);
    call.found_no_room = !call.is_held;
    if (call.found_no_room) await->wait = {};
  }
  const int64_t number = next_call_++;
  const std::optional<std::string>& key = asker.caller.key_name;
  desk_.send(steps::Call{key ? steps::curve_owner_prefix + *key : steps::operator_owner,
                         std::move(operation.request), [way_back = way_back_, number](steps::Reply reply) {
                           const std::lock_guard lock(way_back->mutex);
                           if (way_back->address != nullptr)
                             way_back->address->send(message::StepAnswer{number, std::move(reply)});
                         }});
  if (calls_.emplace(number, std::move(call)).first->second.is_held) stop_counting(asker.caller);
}

// Lets go of the held requests whose connections have closed.
bool StepGateway::has_room_to_hold(const Caller& caller) {
  int64_t held = 0;
  int64_t held_for_key = 0;
  for (auto entry = calls_.begin(); entry != calls_.end();) {
    const OpenCall& call = entry->second;
    if (call.is_held && *call.asker.caller.has_left) {
      responder_.accept(call.asker, {{"done", false}});
      entry = calls_.erase(entry);
      continue;
    }
    held += call.is_held;
    held_for_key += call.is_held && caller.key_name && call.asker.caller.key_name == caller.key_name;
    ++entry;
  }
  return held < most_held && held_for_key < most_held_for_a_key;
}

void StepGateway::stop_counting(const Caller& caller) {
  --waiting_;
  waiting_bytes_ -= caller.request_bytes;
}

}  // namespace troupe::service
