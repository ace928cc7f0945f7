#include "comm/supervisor_link.hpp"

namespace troupe {

SupervisorLink::SupervisorLink(const std::string& endpoint, int64_t rank)
    : rank_(rank), channel_(Channel::connect(endpoint, rank, [this](int64_t, std::string frame) {
        const std::lock_guard lock(mutex_);
        frames_.push_back(std::move(frame));
        arrived_.notify_one();
      })) {}

void SupervisorLink::report(const control::Report& report) { channel_->send(rank_, control::encode(report)); }

control::Assignment SupervisorLink::ask_for_assignment() {
  report(control::Hello{});
  return std::get<control::Assignment>(next_order());
}

void SupervisorLink::await_dismissal() { std::get<control::Dismiss>(next_order()); }

void SupervisorLink::put(const std::string& key, const std::string& value) {
  report(control::PutKey{key, value});
}

std::string SupervisorLink::get(const std::string& key) {
  report(control::GetKey{key});
  return std::get<control::KeyValue>(next_order()).value;
}

control::Order SupervisorLink::next_order() {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [&] { return !frames_.empty(); });
  const std::string frame = std::move(frames_.front());
  frames_.pop_front();
  return control::decode_order(frame);
}

}  // namespace troupe
