// libFuzzer's entry. TROUPE_PARSER names the parser.
#include "core/environment.hpp"
#include "tests/fuzz/targets/parsers.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const std::string parser = troupe::Environment::of_process().get("TROUPE_PARSER").value();
  troupe::test::parses(parser, {data, size});
  return 0;
}
