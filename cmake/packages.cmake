# Finds the libraries. cmake/debian-packages.txt names the packages that hold them.

# For libraries that ship no usable CMake config. Without LIBRARY the target is header-only.
function(troupe_find target)
  cmake_parse_arguments(ARG "" "HEADER;LIBRARY" "DEFINE" ${ARGN})
  find_path(${target}_INCLUDE ${ARG_HEADER} REQUIRED)
  add_library(found::${target} INTERFACE IMPORTED)
  target_include_directories(found::${target} INTERFACE ${${target}_INCLUDE})
  target_compile_definitions(found::${target} INTERFACE ${ARG_DEFINE})
  if(ARG_LIBRARY)
    find_library(${target}_LIBRARY ${ARG_LIBRARY} REQUIRED)
    target_link_libraries(found::${target} INTERFACE ${${target}_LIBRARY})
  endif()
endfunction()

find_package(Threads REQUIRED)
find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(spdlog REQUIRED)
find_package(ZLIB REQUIRED)

troupe_find(beast HEADER boost/beast/version.hpp)
troupe_find(caf HEADER caf/all.hpp LIBRARY caf_core)
troupe_find(dnnl HEADER dnnl.h LIBRARY dnnl)
# The OpenMP that Debian's oneDNN runs on, whatever compiles troupe. It is called only to turn its threads off.
target_link_libraries(found::dnnl INTERFACE gomp)
troupe_find(gloo HEADER gloo/context.h LIBRARY gloo)
troupe_find(highway HEADER hwy/highway.h LIBRARY hwy)
troupe_find(msgpack HEADER msgpack.hpp DEFINE MSGPACK_NO_BOOST)
troupe_find(pcre2 HEADER pcre2.h LIBRARY pcre2-8 DEFINE PCRE2_CODE_UNIT_WIDTH=8)
troupe_find(sqlite HEADER SQLiteCpp/SQLiteCpp.h LIBRARY SQLiteCpp)
target_link_libraries(found::sqlite INTERFACE sqlite3)
troupe_find(utf8proc HEADER utf8proc.h LIBRARY utf8proc)
troupe_find(xxhash HEADER xxhash.h LIBRARY xxhash)
troupe_find(yaml HEADER yaml-cpp/yaml.h LIBRARY yaml-cpp)
troupe_find(zeromq HEADER zmq.hpp LIBRARY zmq)

if(TROUPE_TESTS)
  find_package(GTest REQUIRED)
  find_package(benchmark REQUIRED)
  # These must be the options that Debian's library was built with.
  troupe_find(httplib HEADER httplib.h LIBRARY cpp-httplib
    DEFINE CPPHTTPLIB_OPENSSL_SUPPORT CPPHTTPLIB_ZLIB_SUPPORT CPPHTTPLIB_BROTLI_SUPPORT)
  troupe_find(rapidcheck HEADER rapidcheck.h LIBRARY rapidcheck)
endif()
