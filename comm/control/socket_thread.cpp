#include "comm/control/socket_thread.hpp"

#include <array>
#include <cerrno>
#include <cstdint>
#include <utility>

#include "core/error.hpp"

namespace troupe {

SocketThread::SocketThread()
    : gate_(open(zmq::socket_type::rep)),
      outbox_reader_(open(zmq::socket_type::pair)),
      outbox_writer_(open(zmq::socket_type::pair)) {
  outbox_reader_.bind("inproc://outbox");
  outbox_writer_.connect("inproc://outbox");
}

zmq::socket_t SocketThread::open(zmq::socket_type type) {
  zmq::socket_t socket(context_, type);
  socket.set(zmq::sockopt::linger, 0);
  // At its high-water mark a ROUTER would drop frames, and the others would block.
  socket.set(zmq::sockopt::sndhwm, 0);
  return socket;
}

void SocketThread::admit_only(zmq::socket_t& socket, const std::string& secret_key,
                              std::map<std::string, std::string> names_by_key) {
  // CURVE alone would admit any key.
  names_by_key_ = std::move(names_by_key);
  gate_.bind("inproc://zeromq.zap.01");
  socket.set(zmq::sockopt::curve_server, true);
  socket.set(zmq::sockopt::curve_secretkey, secret_key);
}

void SocketThread::start(Duties duties) {
  duties_ = std::move(duties);
  thread_ = std::thread([this] { run(); });
}

// Each message in the outbox ends in an empty frame, which alone ends the thread.
void SocketThread::post(zmq::multipart_t frames) {
  frames.addstr("");
  const std::lock_guard lock(writer_mutex_);
  frames.send(outbox_writer_);
}

void SocketThread::stop() {
  if (!thread_.joinable()) return;
  post({});
  thread_.join();
}

void SocketThread::run() {
  for (bool running = true; running;) {
    try {
      running = take_turn();
    } catch (const zmq::error_t& error) {
      TROUPE_ASSERT(error.num() == EINTR);
    }
  }
}

// Returns false when it is time to stop.
bool SocketThread::take_turn() {
  std::vector<zmq::pollitem_t> items{{outbox_reader_.handle(), 0, ZMQ_POLLIN, 0},
                                     {gate_.handle(), 0, ZMQ_POLLIN, 0}};
  const short wanted = !duties_.has_room || duties_.has_room() ? ZMQ_POLLIN : 0;
  for (zmq::socket_t* socket : duties_.sockets) items.push_back({socket->handle(), 0, wanted, 0});
  zmq::poll(items);
  for (size_t index = 0; index < duties_.sockets.size(); ++index) {
    if (items[2 + index].revents != 0) duties_.read(*duties_.sockets[index]);
  }
  if (items[1].revents != 0) judge(zmq::multipart_t(gate_));
  if (items[0].revents == 0) return true;
  zmq::multipart_t frames(outbox_reader_);
  frames.remove();
  if (frames.empty()) return false;
  duties_.send(std::move(frames));
  return true;
}

// Answers a request of ZeroMQ's authentication protocol, whose last frame is the key that a peer proved.
void SocketThread::judge(const zmq::multipart_t& request) {
  const zmq::message_t& key = request[request.size() - 1];
  std::array<char, 41> text{};
  if (key.size() == 32) zmq_z85_encode(text.data(), key.data<uint8_t>(), key.size());
  const auto name = names_by_key_.find(text.data());
  const bool admitted = name != names_by_key_.end();
  zmq::multipart_t verdict;
  for (const std::string& frame : std::array<std::string, 6>{
           "1.0", request[1].to_string(), admitted ? "200" : "400", "", admitted ? name->second : ""})
    verdict.addstr(frame);
  verdict.send(gate_);
}

}  // namespace troupe
