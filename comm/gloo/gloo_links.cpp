#include "comm/gloo/gloo_links.hpp"

#include <fmt/format.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include "core/error.hpp"

namespace troupe {
namespace {

// Keys carry the group's name and members, so that no two groups can read each other's addresses.
class GroupStore final : public gloo::rendezvous::Store {
 public:
  GroupStore(const GroupSpec& spec, Rendezvous& rendezvous)
      : prefix_(fmt::format("{}/{}/", spec.name, fmt::join(spec.members, ","))), rendezvous_(rendezvous) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    rendezvous_.put(prefix_ + key, std::string(data.begin(), data.end()));
  }

  std::vector<char> get(const std::string& key) override {
    const std::string value = rendezvous_.get(prefix_ + key);
    return {value.begin(), value.end()};
  }

  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }

 private:
  std::string prefix_;
  Rendezvous& rendezvous_;
};

// Gloo's messages open with its own source position, in brackets.
std::string_view reason_of(const std::exception& error) {
  const std::string_view text = error.what();
  const size_t end = text.find("] ");
  return text.starts_with('[') && end != std::string_view::npos ? text.substr(end + 2) : text;
}

}  // namespace

GlooLinks::GlooLinks(const GroupSpec& spec, Rendezvous& rendezvous, std::chrono::milliseconds timeout,
                     const std::string& address)
    : members_(spec.members) {
  try {
    std::shared_ptr<gloo::transport::Device> device = gloo::transport::tcp::CreateDevice(address.c_str());
    auto context = std::make_shared<gloo::rendezvous::Context>(spec.index, spec.size());
    context->setTimeout(timeout);
    GroupStore store(spec, rendezvous);
    context->connectFullMesh(store, device);
    context_ = std::move(context);
  } catch (const std::exception& error) {
    throw RunError("cannot connect the {} group of ranks {}: {}", spec.name, fmt::join(members_, ", "),
                   reason_of(error));
  }
}

GlooLinks::~GlooLinks() = default;

void GlooLinks::start(int64_t peer, bool sending, View view) {
  if (view.size() == 0) return;
  const std::lock_guard lock(mutex_);
  if (aborted_) throw RunError("the group was aborted");
  pending_.push_back({peer, sending, context_->createUnboundBuffer(view.data, view.bytes())});
  if (sending) {
    pending_.back().buffer->send(static_cast<int>(peer), round_);
  } else {
    pending_.back().buffer->recv(static_cast<int>(peer), round_);
  }
}

void GlooLinks::exchange(const std::vector<Transfer>& transfers) {
  ++round_;
  int64_t peer = 0;
  try {
    for (const Transfer& transfer : transfers) {
      peer = transfer.peer;
      start(peer, false, transfer.receive);
      start(peer, true, transfer.send);
    }
    for (const Pending& pending : pending_) {
      peer = pending.peer;
      if (!(pending.sending ? pending.buffer->waitSend() : pending.buffer->waitRecv()))
        throw RunError("the group was aborted");
    }
  } catch (const std::exception& error) {
    const std::lock_guard lock(mutex_);
    aborted_ = true;
    pending_.clear();
    throw RunError("no exchange with rank {}: {}", members_[peer], reason_of(error));
  }
  const std::lock_guard lock(mutex_);
  pending_.clear();
}

void GlooLinks::abort() {
  const std::lock_guard lock(mutex_);
  aborted_ = true;
  for (const Pending& pending : pending_) {
    pending.buffer->abortWaitRecv();
    pending.buffer->abortWaitSend();
  }
}

}  // namespace troupe
