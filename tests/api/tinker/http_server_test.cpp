// The server as the gateway uses it. tests/api/clients/dashboard_test.py has its defaults.
#include "api/http/http_server.hpp"

#include <gtest/gtest.h>

#include <future>

#include "tests/api/tinker/raw_client.hpp"
#include "tests/support/refusal.hpp"

namespace troupe::test {
namespace {

HttpServer::Options with_bodies() {
  return {.handler_threads = 2,
          .busy_status = 429,
          .largest_body = 1 << 20,
          .most_body_bytes = 1 << 20,
          .head_time = std::chrono::seconds(60),
          .body_time = std::chrono::seconds(60)};
}

void echo(const HttpServer::Request& request, const HttpServer::Exchange& exchange) {
  exchange.respond({200, request.body});
}

TEST(HttpBodies, ComeBackInOrderOnOneConnection) {
  const HttpServer server("127.0.0.1", 0, with_bodies(), echo);
  const std::vector<std::string> bodies{"a\r\n\r\nb", "", std::string(40'000, 'x'), "last"};
  RawClient client(server.port());
  std::string requests;
  for (const std::string& body : bodies) requests += post("/", body);
  ASSERT_TRUE(client.send(requests));
  for (const std::string& body : bodies) EXPECT_EQ(client.receive().body, body);
  EXPECT_EQ(client.ask(post("/", "bye", "Connection: close\r\n")).body, "bye");
  EXPECT_EQ(client.receive().status, 0);
}

TEST(HttpBodies, AreRefusedFromTheirHead) {
  const HttpServer server("127.0.0.1", 0, with_bodies(), echo);
  const Received large = RawClient(server.port()).ask(post_head("/", (1 << 20) + 1));
  EXPECT_EQ(large.status, 413);
  EXPECT_TRUE(mentions(large.body, {"1048577", "1048576"}));
  EXPECT_EQ(RawClient(server.port()).ask("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n").status,
            411);
  EXPECT_EQ(RawClient(server.port()).ask(post_head("/", -1)).status, 400);
}

TEST(HttpBodies, AClientThatSendsAllFirstStillSeesItsRefusal) {
  const HttpServer server("127.0.0.1", 0, with_bodies(), echo);
  EXPECT_EQ(RawClient(server.port()).ask(post("/", std::string(24 << 20, 'x'))).status, 413);
}

TEST(HttpBodies, ShareABoundThatSmallOnesPass) {
  const HttpServer server("127.0.0.1", 0, with_bodies(), echo);
  const std::string large(600 << 10, 'x');
  RawClient first(server.port());
  ASSERT_EQ(first.ask(post_head("/", std::ssize(large), "Expect: 100-continue\r\n")).status, 100);
  EXPECT_EQ(RawClient(server.port()).ask(post("/", large)).status, 429);
  EXPECT_EQ(RawClient(server.port()).ask(post("/", "small")).body, "small");
  EXPECT_EQ(first.ask(large).body, large);
  EXPECT_EQ(first.ask(post("/", large)).body, large);
}

TEST(HttpBodies, ThatStallAreRefused) {
  HttpServer::Options options = with_bodies();
  options.body_time = std::chrono::seconds(1);
  const HttpServer server("127.0.0.1", 0, options, echo);
  EXPECT_EQ(RawClient(server.port()).ask(post_head("/", 10) + "half").status, 408);
}

TEST(HttpConnections, PastTheLimitAreRefused) {
  HttpServer::Options options = with_bodies();
  options.most_connections = 1;
  const HttpServer server("127.0.0.1", 0, options, echo);
  RawClient first(server.port());
  ASSERT_EQ(first.ask(post("/", "")).status, 200);
  EXPECT_EQ(RawClient(server.port()).receive().status, 429);
  EXPECT_EQ(first.ask(post("/", "")).status, 200);
}

}  // namespace
}  // namespace troupe::test
