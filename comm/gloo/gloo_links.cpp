#include "comm/gloo/gloo_links.hpp"

#include <fmt/format.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include "comm/large_groups.hpp"
#include "core/error.hpp"

namespace troupe {
namespace {

// Gloo's own connectFullMesh() has every member fetch all the addresses of every other, which is cubic.
void connect_pairs(gloo::transport::Context& context, const GroupSpec& spec, Rendezvous& rendezvous) {
  std::vector<std::vector<char>> addresses(spec.size());
  for (int peer = 0; peer < spec.size(); ++peer) {
    if (peer != spec.index) addresses[peer] = context.createPair(peer)->address().bytes();
  }
  const size_t size = addresses[(spec.index + 1) % spec.size()].size();
  addresses[spec.index].resize(size);
  std::string own;
  for (const std::vector<char>& address : addresses) own.append(address.begin(), address.end());
  const std::string theirs = swap_parts(spec, own, rendezvous);
  for (int peer = 0; peer < spec.size(); ++peer) {
    const std::string_view address = std::string_view(theirs).substr(peer * size, size);
    if (peer != spec.index) context.getPair(peer)->connect({address.begin(), address.end()});
  }
}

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
    context_ = gloo::transport::tcp::CreateDevice(address.c_str())
                   ->createContext(static_cast<int>(spec.index), static_cast<int>(spec.size()));
    context_->setTimeout(timeout);
    connect_pairs(*context_, spec, rendezvous);
  } catch (const std::exception& error) {
    throw RunError("cannot connect the {} group of ranks {}: {}", spec.name, name_ranks(members_),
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
