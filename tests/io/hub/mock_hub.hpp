// A model hub on loopback that holds one model, or dataset of that name. As on the real one, large files come
// from a second origin.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace troupe::test {

class MockHub {
 public:
  static constexpr const char* model = "owner/tiny";

  // What goes wrong with one download of weights.
  enum class Fault {
    none,
    drop_halfway,
    stall_halfway,
    corrupt,
    overlong,
    ignore_range,
    unavailable,
    forbidden
  };

  struct Request {
    std::string method;
    std::string file;
    bool to_storage = false;
    std::string authorization;
    std::string range;
  };

  // Change this only between fetches.
  struct State {
    std::string revision = "main";
    std::string commit = std::string(40, 'a');
    std::map<std::string, std::string> files;
    bool is_dataset = false;
    std::vector<Fault> faults;                   // Used up from the front.
    int status = 0;                              // If set, the hub answers everything with it.
    int rate_limited = 0;                        // So many of the next requests get a 429.
    std::map<std::string, std::string> headers;  // These replace the hub's own.
    std::vector<Request> requests;
  };

  MockHub();
  ~MockHub();

  std::string endpoint() const;
  State& state();

  // The files whose contents were asked for, in order.
  std::vector<std::string> downloads() const;

 private:
  struct Servers;
  std::unique_ptr<Servers> servers_;
};

// A loopback port that is held, so that nothing else takes it, and that refuses every connection.
class ClosedPort {
 public:
  ClosedPort();
  ClosedPort(const ClosedPort&) = delete;
  ClosedPort& operator=(const ClosedPort&) = delete;
  ~ClosedPort();

  const std::string& endpoint() const { return endpoint_; }

 private:
  int socket_;
  std::string endpoint_;
};

}  // namespace troupe::test
