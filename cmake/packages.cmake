# Finds the libraries and checks their versions. The least version of each is the oldest that has been tried.

set(troupe_missing "")

macro(troupe_report_missing what package)
  string(APPEND troupe_missing "\n ${what}: install ${package}")
endmacro()

# troupe_find_package(NAME VERSION "Debian's package" options...), for libraries that CMake can find by itself.
macro(troupe_find_package name least package)
  find_package(${name} ${least} QUIET ${ARGN})
  if(NOT ${name}_FOUND)
    troupe_report_missing("${name} ${least} or later was not found" ${package})
  endif()
endmacro()

# Sets `result` to the values of the macros, joined by dots, as the headers define them.
function(troupe_read_version result folder headers macros)
  set(lines "")
  foreach(header ${headers})
    if(EXISTS ${folder}/${header})
      file(STRINGS ${folder}/${header} defined REGEX "^# *define ")
      string(APPEND lines ";${defined}")
    endif()
  endforeach()
  set(parts "")
  foreach(name ${macros})
    if(lines MATCHES "define +${name}[ \t]+\"?([0-9]+)")
      list(APPEND parts ${CMAKE_MATCH_1})
    endif()
  endforeach()
  list(JOIN parts . version)
  set(${result} "${version}" PARENT_SCOPE)
endfunction()

# Makes found::TARGET, for libraries that ship no usable CMake config. Without LIBRARY it is header-only. Its version,
# which MACROS give in HEADER or in the headers after IN, must be LEAST or more.
function(troupe_find target package)
  cmake_parse_arguments(ARG "" "HEADER;LIBRARY;LEAST" "DEFINE;MACROS;IN" ${ARGN})
  add_library(found::${target} INTERFACE IMPORTED)
  find_path(${target}_INCLUDE ${ARG_HEADER})
  if(ARG_LIBRARY)
    find_library(${target}_LIBRARY ${ARG_LIBRARY})
  endif()
  troupe_read_version(version ${${target}_INCLUDE} "${ARG_HEADER};${ARG_IN}" "${ARG_MACROS}")
  if(NOT ${target}_INCLUDE OR (ARG_LIBRARY AND NOT ${target}_LIBRARY))
    troupe_report_missing("${target} was not found" ${package})
  elseif(ARG_LEAST AND version VERSION_LESS ARG_LEAST)
    troupe_report_missing("${target} is ${version}, in ${${target}_INCLUDE}" "${package} ${ARG_LEAST} or later")
    unset(${target}_INCLUDE CACHE)
    unset(${target}_LIBRARY CACHE)
  else()
    target_include_directories(found::${target} INTERFACE ${${target}_INCLUDE})
    target_compile_definitions(found::${target} INTERFACE ${ARG_DEFINE})
    target_link_libraries(found::${target} INTERFACE ${${target}_LIBRARY})
  endif()
  set(troupe_missing "${troupe_missing}" PARENT_SCOPE)
endfunction()

function(troupe_stop_if_missing)
  if(troupe_missing)
    message(FATAL_ERROR "troupe cannot be built with what is installed. The names are Debian's:${troupe_missing}\n"
      "`make` installs them, and `make PACKAGES=conda` takes them from conda-forge, which needs no root.")
  endif()
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  troupe_report_missing("g++ is ${CMAKE_CXX_COMPILER_VERSION}" "g++ 12 or later, and name it in CXX")
endif()

find_package(Threads REQUIRED)
troupe_find_package(CLI11 2.1 libcli11-dev)
troupe_find_package(CURL 7.88 libcurl4-openssl-dev)
troupe_find_package(fmt 9.1 libfmt-dev)
troupe_find_package(nlohmann_json 3.11 nlohmann-json3-dev)
troupe_find_package(OpenSSL 3.0 libssl-dev COMPONENTS Crypto)
troupe_find_package(spdlog 1.10 libspdlog-dev)
troupe_find_package(ZLIB 1.2.11 zlib1g-dev)

troupe_find(boost libboost-dev HEADER boost/beast/version.hpp LEAST 107400 MACROS BOOST_VERSION IN boost/version.hpp)
troupe_find(dnnl libdnnl-dev HEADER dnnl.h LIBRARY dnnl
  LEAST 2.6 MACROS DNNL_VERSION_MAJOR DNNL_VERSION_MINOR IN oneapi/dnnl/dnnl_version.h)
# The OpenMP that oneDNN runs on, whatever compiles troupe. It is called only to turn its threads off.
target_link_libraries(found::dnnl INTERFACE gomp)
troupe_find(highway libhwy-dev HEADER hwy/highway.h LIBRARY hwy
  LEAST 1.0.3 MACROS HWY_MAJOR HWY_MINOR HWY_PATCH IN hwy/base.h)
troupe_find(msgpack libmsgpack-cxx-dev HEADER msgpack.hpp DEFINE MSGPACK_NO_BOOST
  LEAST 4.1 MACROS MSGPACK_VERSION_MAJOR MSGPACK_VERSION_MINOR IN msgpack/version_master.hpp)
troupe_find(pcre2 libpcre2-dev HEADER pcre2.h LIBRARY pcre2-8 DEFINE PCRE2_CODE_UNIT_WIDTH=8
  LEAST 10.42 MACROS PCRE2_MAJOR PCRE2_MINOR)
troupe_find(protobuf libprotobuf-dev HEADER google/protobuf/message_lite.h LIBRARY protobuf-lite
  LEAST 3021000 MACROS GOOGLE_PROTOBUF_VERSION IN google/protobuf/stubs/common.h)
find_program(PROTOC protoc)
if(NOT PROTOC)
  troupe_report_missing("protoc was not found" protobuf-compiler)
endif()
troupe_find(sqlite3 libsqlite3-dev HEADER sqlite3.h LIBRARY sqlite3 LEAST 3040000 MACROS SQLITE_VERSION_NUMBER)
troupe_find(sqlite libsqlitecpp-dev HEADER SQLiteCpp/SQLiteCpp.h LIBRARY SQLiteCpp
  LEAST 3002000 MACROS SQLITECPP_VERSION_NUMBER)
target_link_libraries(found::sqlite INTERFACE found::sqlite3)
troupe_find(utf8proc libutf8proc-dev HEADER utf8proc.h LIBRARY utf8proc
  LEAST 2.8 MACROS UTF8PROC_VERSION_MAJOR UTF8PROC_VERSION_MINOR)
troupe_find(xxhash libxxhash-dev HEADER xxhash.h LIBRARY xxhash LEAST 0.8 MACROS XXH_VERSION_MAJOR XXH_VERSION_MINOR)
troupe_find(yaml libyaml-cpp-dev HEADER yaml-cpp/yaml.h LIBRARY yaml-cpp)
troupe_find(zeromq cppzmq-dev HEADER zmq.hpp LIBRARY zmq LEAST 4.9 MACROS CPPZMQ_VERSION_MAJOR CPPZMQ_VERSION_MINOR)

if(TROUPE_TESTS)
  troupe_find_package(GTest 1.12 libgmock-dev CONFIG)
  troupe_find_package(benchmark 1.7 libbenchmark-dev)
  # Debian splits it into a header and a library, whose options these must be. Elsewhere it is one header.
  troupe_find(httplib libcpp-httplib-dev HEADER httplib.h)
  find_library(httplib_LIBRARY cpp-httplib HINTS ${httplib_INCLUDE}/../lib/${CMAKE_LIBRARY_ARCHITECTURE} NO_DEFAULT_PATH)
  if(httplib_LIBRARY)
    target_link_libraries(found::httplib INTERFACE ${httplib_LIBRARY})
    target_compile_definitions(found::httplib INTERFACE
      CPPHTTPLIB_OPENSSL_SUPPORT CPPHTTPLIB_ZLIB_SUPPORT CPPHTTPLIB_BROTLI_SUPPORT)
  endif()
  troupe_find(rapidcheck librapidcheck-dev HEADER rapidcheck.h LIBRARY rapidcheck)
endif()
troupe_stop_if_missing()
