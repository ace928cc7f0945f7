# Parsing the libraries' headers takes more than half of a source's compile time, so that is done once for the
# product and once for the tests. Sources still name what they include: clang-tidy reads them without this.

set(TROUPE_COMMON_HEADERS
  <algorithm> <array> <atomic> <chrono> <cmath> <condition_variable> <deque> <filesystem> <fstream> <functional>
  <future> <map> <memory> <mutex> <numeric> <optional> <set> <span> <string> <thread> <unordered_map> <variant>
  <vector> <fmt/format.h> <fmt/ranges.h> <nlohmann/json.hpp>)

# troupe_precompile(NAME headers...) makes a target for target_precompile_headers(... REUSE_FROM NAME). Whatever
# reuses it must have the same options.
function(troupe_precompile name)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
  target_precompile_headers(${name} PRIVATE ${TROUPE_COMMON_HEADERS} ${ARGN})
endfunction()

troupe_precompile(product_headers)
